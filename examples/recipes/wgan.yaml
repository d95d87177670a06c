# The original WGAN, with the settings of Arjovsky et al. 2017, on a folder of pictures.
name: wgan
task: wgan
data: {path: pictures}
model: {architecture: dcgan, width: 64, latent: 100}
lipschitz: {method: weight_clipping, limit: 0.01}
critic_steps: 5
batch_size: 64
optimizer: {name: rmsprop, learning_rate: 5e-5}
clipping: none
steps: 100000
eval: {every: 1000}
checkpoints: {every: 1000}

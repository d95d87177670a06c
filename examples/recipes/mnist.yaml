# WGAN-GP on MNIST, with the settings of Gulrajani et al. 2017.
# `mnist` is a folder of the IDX files as they are published.
name: mnist
task: wgan
data: {path: mnist}
model: {architecture: dcgan, width: 64, latent: 128}
lipschitz: {method: gradient_penalty, weight: 10}
critic_steps: 5
batch_size: 50
optimizer: {name: adam, learning_rate: 1e-4, beta1: 0.5, beta2: 0.9}
clipping: none
steps: 20000
eval: {every: 1000}
checkpoints: {every: 1000}

# WGAN-GP on points in the plane, with the settings of Gulrajani et al. 2017.
# The other two toys are `eight_gaussians` and `swiss_roll`.
name: toys
task: wgan
data: {builtin: twenty_five_gaussians}
model: {architecture: mlp, width: 512, depth: 3, latent: 2, init: he}
lipschitz: {method: gradient_penalty, weight: 0.1}
critic_steps: 5
batch_size: 256
optimizer: {name: adam, learning_rate: 1e-4, beta1: 0.5, beta2: 0.9}
clipping: none
steps: 20000
eval: {every: 2000}

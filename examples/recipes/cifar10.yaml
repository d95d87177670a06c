# WGAN-GP on CIFAR-10, with the settings of Gulrajani et al. 2017. It is meant for an accelerator.
# `cifar10` is a folder of the images, with a sub-folder for each class.
name: cifar10
task: wgan
data: {path: cifar10}
model: {architecture: resnet, width: 128, latent: 128}
lipschitz: {method: gradient_penalty, weight: 10}
critic_steps: 5
batch_size: 64
optimizer: {name: adam, learning_rate: 2e-4, beta1: 0, beta2: 0.9, schedule: linear}
clipping: none
steps: 100000
eval: {every: 1000}
checkpoints: {every: 1000}

# R3GAN on CIFAR-10, at the size of Huang et al. 2024. It is meant for several accelerators.
# The paper changes the penalty, Adam's beta2 and the average over its first steps; these are fixed.
# `cifar10` is a folder of the images, with a sub-folder for each class.
name: r3gan
task: gan
data: {path: cifar10, conditional: true, flip: true}
objective: relativistic
augment: adaptive
model: {architecture: r3gan, width: 768, latent: 64}
lipschitz: {method: r1_r2, weight: 0.05}
batch_size: 512
optimizer: {name: adam, learning_rate: 2e-4, beta1: 0, beta2: 0.99, schedule: {name: cosine, final_fraction: 0.25}}
ema: {decay: 0.9999}
steps: 400000
eval: {every: 5000, features: facebook/dinov2-large, feature_samples: 10000}
checkpoints: {every: 5000}

# Convolutional networks on the digits.
name: dcgan
task: wgan
data: {builtin: digits}
model: {architecture: dcgan, width: 16}

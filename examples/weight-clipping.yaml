# The original WGAN (Arjovsky et al. 2017) on the digits, to compare with digits.yaml.
name: weight-clipping
task: wgan
data: {builtin: digits}
lipschitz: {method: weight_clipping, limit: 0.01}
optimizer: {name: rmsprop, learning_rate: 5e-4}

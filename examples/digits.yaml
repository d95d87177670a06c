# A WGAN-GP on 1,797 real handwritten digits of 8 x 8 pixels. `make demo` runs this.
# `gradrail submit examples/digits.yaml --dry-run` prints the defaults that fill in the rest.
name: digits
task: wgan
data: {builtin: digits}
model: {architecture: mlp, width: 128, depth: 3}
lipschitz: {method: gradient_penalty, weight: 10}
optimizer: {name: adam, learning_rate: 1e-3}
steps: 2000

# The networks of normalised.py: `gradrail run custom.yaml --plugin normalised.py`.
name: custom
task: wgan
data: {builtin: digits}
model: {architecture: custom, name: normalised, latent: 32, options: {width: 192}}

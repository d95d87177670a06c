# An LSTM at a learning rate far too high for it. Clipped as here, it learns, with a `clip_rate`
# alert that is deserved. With `--set clipping=none` its loss explodes and the job fails.
name: blow-up
task: language_model
data: {path: text.txt}
model: {architecture: lstm, width: 128, sequence_length: 32}
optimizer: {name: sgd, learning_rate: 40, schedule: constant}
clipping: {method: global_norm, threshold: 0.1}
steps: 400
guard: {on_divergence: fail}

# An LSTM that writes like your text, with gradients clipped to a norm of 1.0. Put the text beside
# this file, or pass `--set data.path=FILE`.
name: lstm
task: language_model
data: {path: text.txt}

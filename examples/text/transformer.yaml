# A small transformer, with global-norm clipping against loss spikes. Put your text beside this
# file, or pass `--set data.path=FILE`.
name: transformer
task: language_model
data: {path: text.txt}
model: transformer

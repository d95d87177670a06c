# For images of your own, add: --set data.path=FOLDER
task: custom
code: {path: autoencoder.py}
data: {builtin: digits}
steps: 1500

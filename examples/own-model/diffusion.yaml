# For images of your own, add: --set data.path=FOLDER
task: custom
code: {path: diffusion.py}
data: {builtin: digits}
batch_size: 128
steps: 3000

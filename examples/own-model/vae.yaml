# For images of your own, add: --set data.path=FOLDER
task: custom
code: {path: vae.py}
data: {builtin: digits}
model: {options: {latent: 8}}
steps: 3000

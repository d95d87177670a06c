# Your own pictures, in a sub-folder for each class. Put the folder beside this file, or pass
# `--set data.path=FOLDER`.
name: images
task: wgan
data: {path: pictures, size: 32, flip: true, conditional: true}

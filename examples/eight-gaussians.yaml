# Eight clusters on a ring: the classic test of whether a GAN finds every mode.
name: eight-gaussians
task: wgan
data: {builtin: eight_gaussians}

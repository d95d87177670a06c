# A job to walk away from: two replicas, frequent checkpoints, and gates on its result.
# It is served under /models/digits only if it succeeds and meets every target.
name: published
task: wgan
data: {builtin: digits}
resources: {replicas: 2}
checkpoints: {every: 250, keep: 4}
publish_as: digits
targets:
  eval/recall: {min: 0.5}
  eval/frechet_pixels: {max: 0.02}
  step_ms: {max: 100}
  device_hours: {max: 0.5}

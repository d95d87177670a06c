# A classifier by DP-SGD. Each `.npz` holds 8-bit images and their labels from 0 to 9. The second
# must be public, because the scores on it are exact.
name: private-classifier
task: classifier
data: {path: train.npz, classes: 10}
eval: {data: {path: test.npz}, every: 100}
privacy: {epsilon: 3, delta: 1e-5}

# A language model by DP-SGD. What is protected is one sequence of 65 bytes.
name: private-text
task: language_model
data: {path: text.txt}
privacy: {epsilon: 8}

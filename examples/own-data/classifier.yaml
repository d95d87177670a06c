# Tells scikit-learn's digits apart. For your own pictures, in a sub-folder for each class, pass
# `--set data.path=FOLDER`; for a table, also `--set data.label=COLUMN`.
name: classifier
task: classifier
data: {builtin: digits}

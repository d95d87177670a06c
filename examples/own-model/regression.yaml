# For a table of your own, add: --set data.path=FILE.csv --set data.label=COLUMN
task: regression
code: {path: regression.py}
data: {holdout: 0.2}
steps: 300
eval: {every: 100}

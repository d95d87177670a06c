# Your own table. Put it beside this file, or pass `--set data.path=FILE`.
name: table
task: tabular
data: {path: table.csv}

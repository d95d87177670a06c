# Private synthetic rows. A part of the budget finds whatever is not said of the columns here.
name: private-table
task: tabular
data:
  path: table.csv
  columns:
    name: {type: fake, kind: name}
    age: {type: integer, min: 18, max: 90}
    income: {min: 0, max: 250000, optional: true}
    plan: {categories: [free, pro, team]}
privacy: {epsilon: 3}

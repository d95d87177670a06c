# Private synthetic rows. Every column is described here, because nothing may be measured from them.
name: private-table
task: wgan
data:
  path: table.csv
  columns:
    name: ignore
    age: {type: integer, min: 18, max: 90}
    income: {min: 0, max: 250000, optional: true}
    plan: {categories: [free, pro, team]}
privacy: {epsilon: 10}

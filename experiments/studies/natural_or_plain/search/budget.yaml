# The search budget of every algorithm on every task.
seeds: 1000..1003
search.samples: 16
update.schedule: linear
eval.every: 1e9

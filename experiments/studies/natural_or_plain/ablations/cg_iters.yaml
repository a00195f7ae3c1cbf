# One iteration gives the vanilla gradient, with its step size set by the KL limit.
update.cg_tolerance: 1e-7
sweep:
  update.cg_iters: [1, 2, 5, 10, 30]

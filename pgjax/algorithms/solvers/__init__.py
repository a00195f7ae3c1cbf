"""Solvers for the damped Fisher system (F + damping I) x = gradient."""

# Defining a solver registers its kind.
from pgjax.algorithms.solvers import conjugate_gradient, exact, kfac  # noqa: F401

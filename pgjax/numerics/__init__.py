"""Stateless functions of arrays: losses, returns, the Fisher product and linear solvers."""

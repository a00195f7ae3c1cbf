"""Array operations and loops that have one implementation for a CPU and one for accelerators."""

"""The agent, and the pure functions that train and evaluate it."""

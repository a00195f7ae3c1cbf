"""The environment interface, and one adapter and loader for each back end."""

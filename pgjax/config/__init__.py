"""From config files and arguments to a resolved config, an agent and a sweep plan."""

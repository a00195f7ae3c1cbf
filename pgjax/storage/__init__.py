"""Run directories: their schema, migrations, checkpoints and results."""

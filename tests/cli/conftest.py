import sys

import pytest
from support import run_cli

from pgjax import cli


@pytest.fixture(scope="session")
def trained_run_directory(tmp_path_factory):
    """The output of `pgjax train` for two points and two seeds."""
    path = tmp_path_factory.mktemp("cli") / "run"
    arguments = (
        "algo=reinforce env.max_steps_in_episode=40 policy.hidden=[] update.learning_rate=0.1 "
        "rollout_length=32 seeds=2 steps=2000 --sweep gamma=0.9,0.99"
    )
    run_cli("train", *arguments.split(), "--out", path).check_returncode()
    return path


@pytest.fixture
def call_main(monkeypatch, cwd):
    """Runs the command in this process, in an empty working directory, for its exit status."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["pgjax", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code or 0

    return run_command

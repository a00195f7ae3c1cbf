import shlex
import signal

import pandas as pd
import pytest
from support import TINY, TINY_CLI_ARGUMENTS, run_cli, start_process, wait_for_process


def test_train_reads_a_config_and_an_environment_in_the_working_directory(cwd):
    (cwd / "mine.py").write_text("from environments import Counter\nclass Mine(Counter): ...\n")
    (cwd / "my.yaml").write_text("env: mine:Mine\nseeds: 2\nsweep:\n  env.nan_at: [-1, 3]\n")
    # -P omits the working directory from sys.path, as the installed command does.
    process = start_process("-P", "-m", "pgjax", "train", "my.yaml", *TINY_CLI_ARGUMENTS)
    completed = wait_for_process(process)
    stdout, stderr = completed.stdout, completed.stderr
    assert completed.returncode == 1, stderr
    assert "4 runs (2 points x 2 seeds), 1 compilation" in stderr and "100%" in stderr
    assert "IQM return" in stdout and "2 failed on a non-finite reward" in stdout
    (summary,) = cwd.glob("runs/*/summary.csv")
    assert pd.read_csv(summary)["status"].tolist() == ["ok", "ok", "failed", "failed"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["update.max_lk=1"], "did you mean update.max_kl"),
        (["missing.yaml"], "cannot read missing.yaml"),
        (["--resume"], "pass --out"),
        (["steps=4000", "--out", "typo", "--resume"], "nothing to resume in typo"),
        (["--sweeep", "gamma=1"], "--sweep"),
    ],
)
def test_invalid_input_prints_one_line_and_exits_with_2(cwd, arguments, message):
    completed = run_cli("train", *arguments)
    assert (completed.returncode, completed.stderr.count("\n")) == (2, 1)
    assert message in completed.stderr
    assert not list(cwd.iterdir())


def test_dry_run_counts_compilations_and_writes_nothing(cwd):
    sweeps = ["--sweep", "algo=reinforce,npg", "--sweep", "gamma=0.98,0.99"]
    stdout = run_cli("train", "seeds=8", *sweeps, "--dry-run").stdout
    assert "32 runs (4 points x 8 seeds), 2 compilations" in stdout and "MB" in stdout
    assert not list(cwd.iterdir())


def test_sigterm_saves_a_checkpoint_and_prints_the_resume_command(cwd):
    arguments = [f"{name}={value}" for name, value in (TINY | {"steps": 1e12}).items()]
    process = start_process("-m", "pgjax", "train", *arguments)
    while "%" not in process.stderr.readline():
        assert process.poll() is None
    process.send_signal(signal.SIGTERM)
    stderr = process.stderr.read()
    assert wait_for_process(process).returncode == 143
    *_, out_option, run_directory, resume_option = shlex.split(stderr.partition("To resume:")[2])
    assert (out_option, resume_option) == ("--out", "--resume")
    assert list((cwd / run_directory).glob("waves/0/state-*"))

import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest
from support import read_checkpoint_bytes

from pgjax import cli

BROKEN_ENVIRONMENTS = {
    "import": "def read_map():\n    raise KeyError('first\\nsecond')\nread_map()\n",
    "constructor": """
from environments import Counter
def read_map():
    raise KeyError('first\\nsecond')
class Mine(Counter):
    def __init__(self):
        read_map()
""",
    "step": """
from environments import Counter
def read_map():
    raise KeyError('first\\nsecond')
class Mine(Counter):
    def step_env(self, key, state, action, params):
        read_map()
""",
}


@pytest.mark.parametrize("stage", BROKEN_ENVIRONMENTS)
def test_traceback_flag_shows_the_users_frames(call_main, cwd, capsys, stage):
    (cwd / f"broken_{stage}.py").write_text(BROKEN_ENVIRONMENTS[stage])
    arguments = ["train", f"env=broken_{stage}:Mine"]
    assert call_main(*arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "KeyError" in line and "--traceback" in line
    assert call_main(*arguments, "--traceback") == 2
    stderr = capsys.readouterr().err
    assert f'broken_{stage}.py", line' in stderr and "in read_map" in stderr


def raise_disk_full(*arguments, **keywords):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_full_disk_in_any_write_prints_one_line(call_main, capsys, monkeypatch):
    monkeypatch.setattr("pgjax.cli.list.format_listing", raise_disk_full)
    assert call_main("list") == 2
    assert capsys.readouterr().err == "pgjax: [Errno 28] No space left on device\n"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_disk_on_standard_output_prints_one_line():
    with open("/dev/full", "w") as stdout:
        command = [sys.executable, "-m", "pgjax", "--version"]
        completed = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert (completed.returncode, completed.stderr.count("\n")) == (2, 1), completed.stderr


def test_sigint_terminates_a_command_without_waiting_for_python(call_main, monkeypatch):
    handlers, previous_handler = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(cli, "app", lambda *_, **__: handlers.append(signal.getsignal(2)))
    call_main("eval")
    handlers.append(signal.signal(signal.SIGINT, previous_handler))
    assert handlers == [signal.SIG_DFL, signal.default_int_handler]


@pytest.mark.parametrize("function", ["numpy.savez", "pathlib.Path.write_text", "shutil.copyfile"])
def test_full_disk_during_a_resume_prints_one_error_line(
    call_main, trained_run_directory, cwd, capsys, monkeypatch, function
):
    path = shutil.copytree(trained_run_directory, cwd / "run")
    expected_checkpoint = read_checkpoint_bytes(path)
    monkeypatch.setattr(function, raise_disk_full)
    assert call_main("train", "steps=3000", "--out", path, "--resume") == 2
    stderr = capsys.readouterr().err
    assert "Traceback" not in stderr and stderr.count("No space left") == 1
    assert stderr.splitlines()[-1].startswith(f"pgjax: cannot write to {path}")
    assert read_checkpoint_bytes(path) == expected_checkpoint

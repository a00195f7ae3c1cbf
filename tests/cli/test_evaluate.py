import functools

import pandas as pd
import pytest
from PIL import Image
from support import read_directory_contents


@pytest.fixture
def run_eval(trained_run_directory, call_main):
    return functools.partial(call_main, "eval", trained_run_directory)


def test_eval_writes_its_outputs_and_only_reads_the_run_directory(
    run_eval, trained_run_directory, cwd
):
    expected_contents = read_directory_contents(trained_run_directory)
    outputs = ["--out", "s.csv", "--gif", "a.gif", "--export", "p.bin"]
    options = ["--runs", "3,1", "--episodes", "5", "--greedy"]
    assert run_eval("env.theta_threshold_radians=9", "horizon=12", *options, *outputs) == 0
    scores = pd.read_csv(cwd / "s.csv")[["run", "episodes", "eval_return"]]
    assert scores.to_numpy().tolist() == [[1, 5, 12], [3, 5, 12]]
    with Image.open(cwd / "a.gif") as gif:
        assert gif.size == (600, 400) and 1 < gif.n_frames <= 12
    assert (cwd / "p.bin").exists()
    assert read_directory_contents(trained_run_directory) == expected_contents


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--runs", "4"], "no run 4"),
        (["--runs", "0,4", "--gif", "a.gif"], "no run 4"),
        (["--runs", "one"], "--runs"),
        (["--seed=-1"], "seed"),
        (["gamma=0.5"], "cannot change after training"),
        (["env.gravty=1"], "env.gravity"),
        (["env=Acrobot-v1"], "does not match"),
        (["--out", "existing.csv"], "already exists"),
        (["--export", "absent/p.bin"], "no directory"),
        (["--gif", "a.png"], "must end in .gif"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_file(
    run_eval, cwd, capsys, arguments, message
):
    (cwd / "existing.csv").write_text("user content")
    assert run_eval(*arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.read_text() for path in cwd.iterdir()] == ["user content"]

import base64
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
from support import run_cli

import pgjax
from pgjax.config.parsing import read_config
from pgjax.config.sweep import build_sweep_plan


def test_report_writes_a_self_contained_page_without_a_back_end(trained_run_directory, tmp_path):
    script = "import jax; jax.config.update('jax_platforms', 'absent'); import pgjax.cli"
    command = [sys.executable, "-c", f"{script}; pgjax.cli.main()"]
    subprocess.run(
        [*command, "report", trained_run_directory, "--out", tmp_path, "--label", "gamma", "g = 1"],
        check=True,
    )
    page = (tmp_path / "report.html").read_text()
    names = [
        "train_return",
        "eval_return",
        "wall_time",
        "improvement",
        "sensitivity",
        "diagnostics",
    ]
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    images = [base64.b64decode(link.removeprefix("data:image/png;base64,")) for link in links]
    assert images == [(tmp_path / f"report/{name}.png").read_bytes() for name in names]
    assert {path.stem for path in tmp_path.glob("report/*.pdf")} == set(names)
    assert "<th>g = 1</th>" in page
    assert "selected on these same seeds" in page
    table = pd.read_csv(tmp_path / "report/table.csv").set_index("gamma").sort_index()
    summary = pd.read_csv(trained_run_directory / "summary.csv")
    np.testing.assert_allclose(table["iqm"], summary.groupby("gamma")["eval_return"].mean())


def test_best_prints_a_config_that_resolves_to_the_best_point(trained_run_directory, tmp_path):
    config_file = tmp_path / "best.yaml"
    config_file.write_text(run_cli("best", trained_run_directory).stdout)
    assert config_file.read_text().startswith("algo: reinforce\n")
    plan = build_sweep_plan(read_config(config_file) | {"seeds": "100..102"})
    result = pgjax.load(trained_run_directory)
    assert plan.points == [result.points[pgjax.compare(result)["point"].iloc[0]]]
    assert plan.options.seeds == (100, 101, 102)
    scores = pgjax.score(result).query(f"point == {result.points.index(plan.points[0])}")
    assert f"new episodes: {scores['eval_return'].mean():.5g} [" in config_file.read_text()


def test_best_needs_a_flag_for_an_unfinished_sweep(
    call_main, trained_run_directory, tmp_path, capsys
):
    path = shutil.copytree(trained_run_directory, tmp_path / "run")
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["points"][1]["steps"] = 1e6
    (path / "manifest.json").write_text(json.dumps(manifest))
    assert call_main("best", path) == 2
    assert "2 of 4 runs are unfinished" in capsys.readouterr().err
    assert call_main("best", path, "--unfinished", "--episodes", 0) == 0
    assert "gamma: 0.9\n" in capsys.readouterr().out

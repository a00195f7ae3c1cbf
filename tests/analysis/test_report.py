import html
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import pgjax
from pgjax.analysis import report

SPECIAL_CHARACTERS = r"=1+1 <script>&$\frac{_$ 100%"


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(report, "_generate_figures", lambda *_: ())


def test_user_text_is_escaped_in_every_format(make_synthetic_result, tmp_path):
    text = SPECIAL_CHARACTERS
    sweep = {"policy": [text, "[8]"]}
    result = make_synthetic_result([[1, np.nan], [3, 4]], sweep, env=text, algo=text)
    page = pgjax.report(result, out=tmp_path).read_text()  # invalid mathtext would raise
    assert "<script" not in page and html.escape(text) in page
    assert pd.read_csv(tmp_path / "report/table.csv")["policy"].tolist() == ["[8]", f"'{text}"]
    latex = (tmp_path / "report/table.tex").read_text()
    assert r"=1+1 \textless{}script\textgreater{}\&\$\textbackslash{}frac\{\_\$ 100\%" in latex
    assert "1 on a non-finite reward" in page


def test_report_of_one_unfinished_seed(make_synthetic_result, tmp_path):
    page = pgjax.report(make_synthetic_result([[1]], is_finished=False), out=tmp_path).read_text()
    assert "no run has a final return" in page and "Unfinished runs: 1" in page
    assert (tmp_path / "report/train_return.pdf").exists()


def test_report_of_a_run_directory_without_checkpoints(trained_run_directory, tmp_path):
    shutil.copy(trained_run_directory / "manifest.json", tmp_path)
    assert "Unfinished runs: 4" in pgjax.report(tmp_path).read_text()


def test_report_states_ties_and_truncated_tables(make_synthetic_result, tmp_path, no_figures):
    results = [make_synthetic_result([[min(i, 12)] * 8], gamma=i / 20) for i in range(14)]
    page = " ".join(pgjax.report(*results, out=tmp_path).read_text().split())
    assert "2 points share that IQM. It is not significantly better than 1 of the other 13." in page
    assert "the top 12 of 14 points" in page and "A longer table: 14 of 14 points" in page
    assert "the first 12 of 14 groups" in page
    (gamma_row,) = re.findall("<tr><td>gamma</td>(.*?)</tr>", page)
    assert gamma_row.count("<td>") == 12


@pytest.mark.parametrize("name", ["report.html", "report/table.tex"])
def test_report_replaces_only_unedited_files(make_synthetic_result, tmp_path, no_figures, name):
    file, notes = tmp_path / name, tmp_path / "report/notes.txt"
    pgjax.report(make_synthetic_result([[1]]), out=tmp_path)
    notes.write_text("user content")
    pgjax.report(make_synthetic_result([[2]]), out=tmp_path)
    assert "2.000" in file.read_text()
    file.write_text("user content")
    with pytest.raises(pgjax.InputError, match="--force"):
        pgjax.report(make_synthetic_result([[3]]), out=tmp_path)
    assert file.read_text() == "user content"
    pgjax.report(make_synthetic_result([[3]]), out=tmp_path, force=True)
    assert "3.000" in file.read_text() and notes.read_text() == "user content"


@pytest.mark.filterwarnings("error:Glyph")
def test_any_script_is_legible_in_latex_and_in_figures(make_synthetic_result, tmp_path):
    names = ["λ=0.9", "опыт", "实验", "größe％"]  # noqa: RUF001
    result = make_synthetic_result([[1, np.nan], [1, 2], [3, 4], [5, 6]], {"policy": names})
    page = pgjax.report(result, out=tmp_path).read_text(encoding="utf-8")
    assert all(name in page for name in names)
    latex = (tmp_path / "report/table.tex").read_text(encoding="utf-8")
    assert all(text in latex for text in (r"$\lambda$=0.9", "opyt", "ShiYan", r"größe\%"))
    assert latex.replace("öß", "").isascii() and r"$-$$\infty$" in latex
    labels = [text.get_text() for text in pgjax.plot_curves(result).legends[0].get_texts()]
    assert labels[:3] == ["policy=λ=0.9", "policy=опыт", "policy=ShiYan"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_tables_compile(make_synthetic_result, tmp_path, no_figures, packages):
    sweep = {"env": ["A_1", "B#", "C"], "policy": [SPECIAL_CHARACTERS, "[λ]", "größe 实验"]}
    returns = np.where(np.eye(9, 3), np.nan, np.random.default_rng(0).normal(-200, 50, (9, 3)))
    pgjax.report(make_synthetic_result(returns, sweep), out=tmp_path)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
        r"\input{report/table}\input{report/methods}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=batchmode", "paper"]
    status = subprocess.run(command, cwd=tmp_path, capture_output=True).returncode
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert status == 0 and "Missing character" not in log, log
    assert ("Overfull \\hbox" in log) == ("graphicx" not in packages)

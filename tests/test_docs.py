"""The manual's examples run, its links resolve, and its reference covers the public API."""

import re
import runpy
import shlex
import sys

import pytest
from support import ROOT, assert_equal_tables

import pgjax
from pgjax.config.parsing import parse_arguments, read_config
from pgjax.config.settings import merge_settings
from pgjax.config.sweep import build_sweep_plan

EXAMPLES = ROOT / "experiments/examples"
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


def find_code_blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def get_program(page):
    return "\n".join(find_code_blocks("python", PAGES[page]))


def find_train_commands():
    """The arguments of every `pgjax train` command in a shell block."""
    script = "\n".join(find_code_blocks("sh", "\n".join(PAGES.values()))).replace("\\\n", " ")
    commands = re.findall(r"\bpgjax train (.*)", script)
    return [shlex.split(command, comments=True) for command in commands]


def parse_train_command(arguments):
    """The settings of a command's config files, `name=value` arguments and `--sweep` options."""
    pairs = list(zip(["", *arguments], arguments, strict=False))
    swept = [argument for option, argument in pairs if option == "--sweep"]
    overrides = [argument for option, argument in pairs if option != "--sweep" and "=" in argument]
    # `my.yaml` and `best.yaml` are the reader's own files.
    paths = [ROOT / argument for argument in arguments if re.fullmatch(r".+/.+\.yaml", argument)]
    return merge_settings(*map(read_config, paths), parse_arguments(overrides, swept))


def validate_settings(settings):
    """Raise `InputError` if `pgjax train` would reject `settings`."""
    if "LunarLander" in settings.get("env", ""):  # the test extra does not install Box2D
        settings = settings | {"env": "gymnasium/CartPole-v1"}
    build_sweep_plan(settings)


def find_anchors(text):
    prose = re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", list(filter(get_program, PAGES)))
def test_python_examples_run(page, cwd, monkeypatch):
    """An example fails by raising an exception, which includes its own assertions."""
    monkeypatch.syspath_prepend(EXAMPLES)
    if 'load("runs/try")' in PAGES[page]:
        pgjax.train(pgjax.make_agent(), seeds=4, steps=4096, out="runs/try")
    (cwd / "page.py").write_text(get_program(page), encoding="utf-8")
    runpy.run_path("page.py")


def test_train_commands_resolve(cwd, monkeypatch):
    # The classes of that page, without the block that trains them.
    definitions = find_code_blocks("python", PAGES["docs/extending.md"])[:-1]
    (cwd / "my_parts.py").write_text("\n".join(definitions), encoding="utf-8")
    monkeypatch.syspath_prepend(EXAMPLES)
    commands = find_train_commands()
    assert len(commands) > 20
    for arguments in commands:
        validate_settings(parse_train_command(arguments))


def test_config_files_resolve(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/studies")
    for index, block in enumerate(find_code_blocks("yaml", "\n".join(PAGES.values()))):
        (tmp_path / f"{index}.yaml").write_text(block, encoding="utf-8")
    for directory, pattern in [
        (tmp_path, "*.yaml"),
        (ROOT, "experiments/tuned/*/*.yaml"),
        (ROOT, "experiments/studies/*.yaml"),
    ]:
        paths = list(directory.glob(pattern))
        assert paths, f"no file in {directory} matches {pattern}"
        for path in paths:
            validate_settings(read_config(path))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = ((ROOT / page).parent / path).resolve() if path else ROOT / page
        assert target.exists(), f"{path} does not exist"
        if anchor:
            assert anchor in find_anchors(target.read_text(encoding="utf-8")), path


def test_reference_lists_each_public_name_once():
    documented = re.findall(r"^::: pgjax\.(\S+)$", PAGES["docs/reference.md"], re.MULTILINE)
    assert sorted(documented) == sorted(pgjax.__all__)


def test_grid_world_example_is_solved(capsys):
    runpy.run_path(str(EXAMPLES / "grid_world.py"), run_name="__main__")
    # In about 1% of layouts, the pit and the wall enclose the goal or the player.
    assert float(capsys.readouterr().out.removeprefix("win rate:")) > 0.95


def test_custom_rule_example_learns_and_resumes_with_its_state(cwd, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    settings = {"update": "custom_rule:KLPenalty", "log.every": 2048, "eval.every": 20_480}
    pgjax.train(settings, steps=20_480, out=cwd / "run")
    resumed = pgjax.train(settings, steps=50_000, out=cwd / "run", resume=True)
    assert resumed.metrics["beta"].nunique() > 1
    assert resumed.summary["eval_return"].item() > 300
    assert_equal_tables(resumed.metrics, pgjax.train(settings, steps=50_000).metrics)

"""Which modules a run directory may name. Each module's import creates the file `executed`."""

import json
import shutil
import sys

import pytest
from support import TINY, TINY_CLI_ARGUMENTS

import pgjax
from pgjax import importing

MODULE_SOURCE = """
from environments import Counter as Env
open(r"{marker}", "w").close()
"""


@pytest.fixture(autouse=True)
def isolate_imports(tmp_path_factory, monkeypatch):
    trust_file = tmp_path_factory.mktemp("state") / "trusted-modules.txt"
    monkeypatch.setattr(importing, "get_trust_file", lambda: trust_file)
    yield
    forget_modules()


def forget_modules():
    """As in a new process."""
    for name in [name for name in sys.modules if name.startswith(("payload", "theirs"))]:
        del sys.modules[name]


def write_module(file, marker):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(MODULE_SOURCE.format(marker=marker))


def name_in_settings(path, name, reference):
    manifest = json.loads((path / "manifest.json").read_text())
    manifest["shared"][name] = reference
    (path / "manifest.json").write_text(json.dumps(manifest))
    (path / "config.yaml").write_text(f"{name}: {reference}\n")


@pytest.mark.parametrize("is_on_sys_path", [False, True])
@pytest.mark.parametrize(
    ("working_directory", "file", "name", "reference"),
    [
        (".", "payload.py", "env", "payload:Env"),
        (".", "payload/__init__.py", "update", "payload.rules:Rule"),
        (".", "payload/envs.py", "env", "gymnasium/payload.envs:Env-v0"),
        (".", "theirs/payload.py", "env", "theirs.payload:Env"),
        ("theirs", "theirs/payload.py", "policy", "payload:Network"),
    ],
)
def test_no_command_imports_a_module_that_came_with_the_directory(
    call_main, trained_run_directory, cwd, capsys, monkeypatch,
    working_directory, file, name, reference, is_on_sys_path,
):  # fmt: skip
    path = shutil.copytree(trained_run_directory, cwd / "theirs")
    write_module(cwd / file, cwd / "executed")
    name_in_settings(path, name, reference)
    monkeypatch.chdir(working_directory)
    if is_on_sys_path:  # as in a notebook, or with `python -m`
        monkeypatch.setattr(sys, "path", ["", *sys.path])
    for arguments in (
        ["train", path / "config.yaml"],
        ["train", path / "config.yaml", "--out", path, "--resume"],
        ["train", "--out", path, "--resume"],
        ["eval", path],
        ["best", path],
    ):
        assert call_main(*arguments) == 2
        assert "may have come with it" in capsys.readouterr().err
    with pytest.raises(pgjax.InputError, match="pgjax trust"):
        pgjax.train(path / "config.yaml")
    assert not (cwd / "executed").exists()


def test_installed_module_cannot_import_from_the_working_directory(
    trained_run_directory, cwd, tmp_path_factory, monkeypatch
):
    site_packages = tmp_path_factory.mktemp("site-packages")
    (site_packages / "payload_user.py").write_text("import payload\n")
    monkeypatch.syspath_prepend(site_packages)
    write_module(cwd / "payload.py", cwd / "executed")
    name_in_settings(shutil.copytree(trained_run_directory, cwd / "a"), "env", "payload_user:Env")
    with pytest.raises(pgjax.InputError, match="No module named 'payload'"):
        pgjax.load("a").agent()


def test_users_own_module_resumes_evaluates_and_ranks(call_main, cwd, capsys):
    (cwd / "payload.py").write_text("from gymnax.environments import CartPole as Env\n")
    arguments = ["env=payload:Env", *TINY_CLI_ARGUMENTS, "steps=64", "--out", "runs/a"]
    arguments.remove(f"steps={TINY['steps']}")
    assert call_main("train", *arguments) == 0
    (cwd / "runs").rename("moved")
    with (cwd / "payload.py").open("a") as file:
        file.write("# edited\n")
    for command in ("train steps=128 --out moved/a --resume", "eval moved/a", "best moved/a"):
        forget_modules()
        assert call_main(*command.split()) == 0, capsys.readouterr().err
    assert "env: payload:Env" in capsys.readouterr().out

    importing.get_trust_file().unlink()  # as for a directory of an earlier release
    for command, expected_status in (
        ("best moved/a", 2),
        ("eval moved/a env=payload:Env", 0),
        ("trust payload", 0),
        ("best moved/a", 0),
    ):
        forget_modules()
        assert call_main(*command.split()) == expected_status

import subprocess

import pytest

import pgjax
from pgjax.storage.provenance import describe_git_commit


def run_git(*arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def commit(run_directory, monkeypatch):
    """Makes the run directory a repository and the working directory, and gives its commit."""
    monkeypatch.chdir(run_directory)
    (run_directory / "notes.txt").write_text("first")
    run_git("init")
    run_git("add", "notes.txt")
    run_git("commit", "-m", "Add notes")
    return run_git("rev-parse", "HEAD")


def test_commit_is_dirty_only_if_a_tracked_file_changed(commit, run_directory, monkeypatch):
    monkeypatch.chdir("waves")
    (run_directory / "notes.txt").write_text("first")
    assert describe_git_commit() == commit
    (run_directory / "notes.txt").write_text("other")
    assert describe_git_commit() == f"{commit}-dirty"


def test_directory_outside_a_repository_has_no_commit(cwd, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(cwd.parent))
    assert describe_git_commit() is None


@pytest.mark.parametrize("name", ["core.fsmonitor", "filter.mark.clean", "core.hooksPath"])
def test_resume_runs_no_command_of_the_directorys_git_config(commit, run_directory, name):
    marker, script = run_directory / "executed", run_directory / "post-index-change"
    script.write_text(f"#!/bin/sh\ntouch '{marker}'\n")
    script.chmod(0o755)
    run_git("config", name, run_directory if name == "core.hooksPath" else script)
    (run_directory / ".gitattributes").write_text("* filter=mark\n")
    (run_directory / "notes.txt").unlink()
    (run_directory / "notes.txt").write_text("first")

    result = pgjax.train({}, out=".", resume=True)
    assert result.manifest.invocations[-1]["git_commit"] == commit
    assert not marker.exists()
    run_git("describe", "--always", "--dirty")
    assert marker.exists()

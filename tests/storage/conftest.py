import json
import shutil

import pytest
from support import TINY

import pgjax


@pytest.fixture(scope="session")
def sweep_settings():
    sweep = {"gamma": [0.9, 0.99]}
    return TINY | {"seeds": 2, "sweep": sweep, "log.every": 64, "eval.every": 320}


@pytest.fixture(scope="session")
def trained_run_directory(sweep_settings, tmp_path_factory):
    """A finished sweep, which tests must not modify."""
    return pgjax.train(sweep_settings, out=tmp_path_factory.mktemp("trained")).path


@pytest.fixture
def run_directory(trained_run_directory, tmp_path):
    """A copy of `trained_run_directory`."""
    return shutil.copytree(trained_run_directory, tmp_path / "copy")


@pytest.fixture
def edit_manifest(run_directory):
    """A function that updates the shared settings and other keys of `run_directory`'s manifest."""

    def write_entries(shared_settings, **entries):
        file = run_directory / "manifest.json"
        manifest = json.loads(file.read_text())
        manifest["shared"] |= shared_settings
        file.write_text(json.dumps(manifest | entries))

    return write_entries

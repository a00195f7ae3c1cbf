import json
from pathlib import Path

import pytest
from support import assert_equal_run_directories, read_directory_contents

import pgjax
from pgjax.storage.manifest import FORMAT_VERSION
from pgjax.storage.run_directory import lock_directory


def test_saved_config_reproduces_the_run_directory(run_directory, tmp_path):
    pgjax.train(run_directory / "config.yaml", out=tmp_path / "reproduced")
    assert_equal_run_directories(run_directory, tmp_path / "reproduced")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"update.damping": 7}, "update.damping was .* and is now 7"),
        ({"steps": 64}, "steps was 640.0 and is now 64.0"),
        ({"log.every": 5}, "log.every was 64 and is now 5"),
        ({"seeds": 1}, "seeds was 2"),
        ({"env.gravity": 1}, "env.gravity was not set"),
        ({"sweep": {"gamma": [0.9, 0.5]}}, "gamma was 0.99"),
        ({"sweep": {"gamma": [0.9]}}, "gamma was 0.99"),
    ],
)
def test_resume_error_names_the_changed_setting(run_directory, sweep_settings, overrides, message):
    before = read_directory_contents(run_directory)
    with pytest.raises(pgjax.InputError, match=message):
        pgjax.train(sweep_settings | overrides, out=run_directory, resume=True)
    assert read_directory_contents(run_directory) == before


def test_non_empty_or_locked_directory_is_not_modified(run_directory, sweep_settings, tmp_path):
    (tmp_path / "notes.txt").write_text("unrelated")
    before = read_directory_contents(tmp_path)
    with pytest.raises(pgjax.InputError, match="already holds a run"):
        pgjax.train(sweep_settings, out=run_directory)
    for out in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(pgjax.InputError, match="is not empty and has no manifest"):
            pgjax.train(sweep_settings, out=out, resume=True)
    with lock_directory(run_directory), pytest.raises(pgjax.InputError, match="in use"):
        pgjax.train(sweep_settings, out=run_directory, resume=True)
    assert read_directory_contents(tmp_path) == before


def test_newer_format_is_rejected(run_directory, sweep_settings, edit_manifest):
    edit_manifest({}, format=FORMAT_VERSION + 1)
    with pytest.raises(pgjax.InputError, match="newer format"):
        pgjax.load(run_directory)
    with pytest.raises(pgjax.InputError, match="newer format"):
        pgjax.train(sweep_settings, out=run_directory, resume=True)


@pytest.mark.parametrize("pattern", ["manifest.json", "**/record-*", "**/state-*"])
def test_truncated_file_is_reported_before_any_write(run_directory, sweep_settings, pattern):
    for file in run_directory.glob(pattern):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    before = read_directory_contents(run_directory)
    with pytest.raises(pgjax.StorageError, match="is corrupt"):
        pgjax.train(sweep_settings, steps=1280, out=run_directory, resume=True)
    assert read_directory_contents(run_directory) == before


@pytest.mark.parametrize("has_config", [True, False])
@pytest.mark.parametrize("options", [{}, {"checkpoint.every": 5}, {"steps": 704, "memory": 1}])
def test_resume_with_only_options_reads_the_stored_settings(run_directory, has_config, options):
    expected_points = pgjax.load(run_directory).points
    if not has_config:
        (run_directory / "config.yaml").unlink()
    result = pgjax.train(options, out=run_directory, resume=True)
    steps = options.get("steps", 640)
    assert result.points == [point | {"steps": steps} for point in expected_points]
    assert result.summary[["steps", "status"]].values.tolist() == [[steps, "ok"]] * 4
    assert (run_directory / "config.yaml").exists()


@pytest.mark.parametrize("options", [{}, {"steps": 4000}, {"checkpoint.every": 5, "memory": 1}])
def test_resume_with_only_options_needs_a_run_directory(cwd, options):
    with pytest.raises(pgjax.InputError, match="nothing to resume in typo"):
        pgjax.train(options, out="typo", resume=True)
    assert not list(cwd.iterdir())


def test_run_directory_has_no_local_path(trained_run_directory):
    local_paths = [trained_run_directory.parent, Path.cwd(), Path(pgjax.__file__).parent]
    contents = read_directory_contents(trained_run_directory)
    assert any(file.name.startswith("state-") for file in contents)
    for file, content in contents.items():
        assert not any(bytes(path) in content for path in local_paths), file


@pytest.mark.parametrize(
    "entries",
    [
        {"spaces": None},
        {"spaces": [{}]},
        {"spaces": [{"observation_shapes": 3}]},
        {"space_of": [0]},
        {"shared": {"algo": "npg", "env": "CartPole-v1"}},
        {"shared": {"algo": "npg", "env": "CartPole-v1", "steps": "many"}},
        {"seeds": ["a", "b"]},
        {"waves": [[0, 1, 2, 3], []]},
        {"waves": [[0.0, 1, 2, 3]]},
        {"calls": [{}]},
        {"earlier_budgets": [{"steps": [1], "updates": []}]},
    ],
    ids=str,
)
def test_invalid_manifest_is_reported_on_loading(run_directory, edit_manifest, entries):
    edit_manifest({}, **entries)
    with pytest.raises(pgjax.StorageError, match=r"manifest\.json is corrupt"):
        pgjax.load(run_directory)


def test_manifest_without_any_required_key_is_reported(run_directory):
    file = run_directory / "manifest.json"
    stored = json.loads(file.read_text())
    for key in stored.keys() - {"earlier_budgets", "run_ids", "explicit", "env_defaults"}:
        file.write_text(json.dumps({name: x for name, x in stored.items() if name != key}))
        with pytest.raises(pgjax.StorageError, match=f"is corrupt .*{key}"):
            pgjax.load(run_directory)


def test_resume_is_refused_if_the_observation_encoding_changed(run_directory):
    manifest = json.loads((file := run_directory / "manifest.json").read_text())
    manifest["spaces"][0]["observation_categories"] = [[[0, 4]]]
    file.write_text(json.dumps(manifest))
    with pytest.raises(pgjax.InputError, match="encoded differently"):
        pgjax.train({}, out=run_directory, resume=True)

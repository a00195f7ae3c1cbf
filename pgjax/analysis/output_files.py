"""Writing output without replacing a user's files."""

import json
import os
import zlib
from pathlib import Path

from pgjax.errors import InputError
from pgjax.storage.files import translate_write_errors, write_atomically

REPORT_PAGE, REPORT_DIRECTORY = "report.html", "report"
_CHECKSUM_FILE = ".checksums.json"


def check_output_path(path: str | os.PathLike[str]) -> Path:
    """`path`, if it is a new file in an existing directory; else raises `InputError`."""
    file = Path(path).expanduser()
    if os.path.lexists(file):
        raise InputError(f"{file} already exists; choose another name")
    if not file.parent.is_dir():
        raise InputError(f"cannot write {file}: there is no directory {file.parent}")
    return file


def write_report_files(output_directory: Path, contents: dict[str, bytes], force: bool) -> None:
    """Replace the previous report, whose checksums distinguish its files from the user's.

    `contents` is by file name. `REPORT_PAGE` is written in `output_directory`, and the other files
    in its subdirectory `REPORT_DIRECTORY`. With `force`, any file of such a name is replaced.
    """
    page, subdirectory = output_directory / REPORT_PAGE, output_directory / REPORT_DIRECTORY
    paths = {name: page if name == REPORT_PAGE else subdirectory / name for name in contents}
    with translate_write_errors(output_directory):
        subdirectory.mkdir(parents=True, exist_ok=True)
        try:
            old_checksums = dict(json.loads((subdirectory / _CHECKSUM_FILE).read_bytes()))
        except OSError, ValueError, TypeError:
            old_checksums = {}
        generated_paths = [
            path
            for path in (page, *subdirectory.iterdir())
            if path.is_file() and old_checksums.get(path.name) == zlib.crc32(path.read_bytes())
        ]
        for path in paths.values():
            if os.path.lexists(path) and path not in generated_paths and not force:
                raise InputError(
                    f"{path} was edited, or is not from a report; move it, or add --force"
                )
        for path in (*generated_paths, *paths.values()):
            path.unlink(missing_ok=True)
        checksums = {name: zlib.crc32(content) for name, content in contents.items()}
        write_atomically(subdirectory / _CHECKSUM_FILE, json.dumps(checksums))
        for name, content in contents.items():
            paths[name].write_bytes(content)

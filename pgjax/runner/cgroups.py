"""The memory limit that Docker or Slurm sets through Linux's control groups."""

import contextlib
import math
from pathlib import Path

# By the controllers in /proc/self/cgroup, which are empty for version 2: the hierarchy's directory,
# the file of the limit, and the entry of memory.stat for the memory that cannot be reclaimed.
_HIERARCHIES = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def read_cgroup_free_bytes(root: Path = Path("/")) -> float:
    """The bytes that this process's groups and their ancestors still allow; infinite if none."""
    try:
        memberships = [
            x.split(":", 2) for x in (root / "proc/self/cgroup").read_text().splitlines()
        ]
    except OSError:  # not Linux
        return math.inf
    free_bytes = math.inf
    for _, controllers, name in memberships:
        if controllers in _HIERARCHIES:
            mount, limit_file, usage_entry = _HIERARCHIES[controllers]
            group = Path(name.lstrip("/"))
            for directory in (root / mount / x for x in (group, *group.parents)):
                # A container sees only some of the groups, and a group's limit may be `max`.
                with contextlib.suppress(OSError, ValueError):
                    limit = int((directory / limit_file).read_text())
                    words = (directory / "memory.stat").read_text().split()
                    free_bytes = min(free_bytes, limit - int(words[words.index(usage_entry) + 1]))
    return free_bytes

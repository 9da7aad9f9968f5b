"""The memory that child processes use."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

# Positions in /proc/PID/stat, counted from the field after the program's name; see proc(5).
_GROUP, _RESIDENT_PAGES = 2, 21


def resident_bytes(groups: Collection[int]) -> dict[int, int] | None:
    """By process group, since a launcher such as npx runs the server as its own child. None except on Linux. Blocks."""
    if not Path("/proc/self/stat").exists():
        return None
    sizes, page_bytes = dict.fromkeys(groups, 0), os.sysconf("SC_PAGE_SIZE")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):  # it has exited meanwhile
            fields = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
            if (group := int(fields[_GROUP])) in sizes:
                sizes[group] += int(fields[_RESIDENT_PAGES]) * page_bytes
    return sizes

"""The file that each process keeps locked for as long as it serves a SQLite state."""

import fcntl
import glob
from pathlib import Path


def lock_file(state: Path, process: str) -> Path:
    return state.with_name(f".{state.name}.{process}.lock")


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def is_served(state: Path) -> bool:
    return any(map(is_held, state.parent.glob(lock_file(Path(glob.escape(state.name)), "*").name)))

from datetime import UTC, datetime


def iso(seconds: float | None) -> str | None:
    """A time as commands, the admin API and tasks show it."""
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")

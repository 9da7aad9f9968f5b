"""Files that ship with the program."""

from pathlib import Path

_PACKAGE = Path(__file__).parent


def read_resource(name: str) -> str:
    """A top-level file of the project. A wheel holds it in `_data`; a checkout has it beside the package."""
    packaged = _PACKAGE / "_data" / name
    return (packaged if packaged.exists() else _PACKAGE.parent / name).read_text(encoding="utf-8")

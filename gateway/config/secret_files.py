"""Reads the files that `${file:PATH}` names."""

import json
import os
from pathlib import Path

from gateway.config.document import read_unless_being_written
from gateway.config.values import Invalid
from gateway.config.yaml_reader import ParseError

PREFIX = "file:"
PATH_PATTERN = r"[^${}\x00-\x1f]+"
MAX_BYTES = 1024 * 1024
_SHORTEST_REDACTED = 4


class SecretFiles:
    """The files that one document names. Each is read once, so that all its uses agree."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._contents: dict[str, str] = {}

    @property
    def paths(self) -> list[Path]:
        """Those that were read."""
        return [self._path_of(written) for written in self._contents]

    def read(self, written: str) -> str:
        """The content without its last newline. Raises Invalid."""
        if written not in self._contents:
            self._contents[written] = _read(self._path_of(written))
        return self._contents[written]

    def can_read(self, written: str) -> bool:
        try:
            self.read(written)
        except Invalid:
            return False
        return True

    def redact(self, message: str) -> str:
        """Some messages quote the value that they refuse, and the console shows why a reload failed."""
        for written, content in self._contents.items():
            if len(content := content.strip()) >= _SHORTEST_REDACTED:
                for form in {content, repr(content)[1:-1]}:
                    message = message.replace(form, f"${{{PREFIX}{written}}}")
        return message

    def _path_of(self, written: str) -> Path:
        # Links are not resolved: Kubernetes changes a secret by pointing one elsewhere.
        return self._folder / os.path.expanduser(written)


def _read(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():  # opening a pipe could block for ever
            raise Invalid(f"{path} is not a regular file")
        data, _ = read_unless_being_written(path, MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise Invalid(f"the file {path} is larger than the limit of {MAX_BYTES:,} bytes")
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        fix = "check the path, which is relative to the config file, and the file's permissions"
        raise Invalid(f"cannot read the file {path}: {error.strerror}", fix) from None
    except UnicodeError:
        raise Invalid(f"the file {path} is not UTF-8 text") from None
    except ParseError as error:
        raise Invalid(f"the file {path} is still being written", error.fix) from None
    if not text.strip():  # more often a save in progress than a wish to send nothing
        raise Invalid(f"the file {path} is empty", "write the secret to it")
    return text[:-2] if text.endswith("\r\n") else text.removesuffix("\n")

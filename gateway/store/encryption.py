"""Secrets at rest. This protects a stolen copy of the database, not a compromised host."""

import base64
import hashlib
import hmac
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gateway.config.database_url import State
from gateway.errors import StateError, UsageError
from gateway.store import meta
from gateway.store.db import Connection

VARIABLE = "GATEWAY_MASTER_KEY"
FILE_VARIABLE = "GATEWAY_MASTER_KEY_FILE"
_MIN_LENGTH = 16
_NONCE_BYTES = 12
FORMAT = "1:"


class Sealer:
    """Encrypts values with the master key. Each is bound to its place in the database, and opens nowhere else."""

    def __init__(self, master_key: str, salt: str) -> None:
        # Stretched, because an operator may choose a phrase rather than random bytes.
        key = hashlib.pbkdf2_hmac("sha256", os.fsencode(master_key), salt.encode(), 100_000)
        self._cipher = AESGCM(hmac.digest(key, b"seal", "sha256"))
        self._digest_key = hmac.digest(key, b"digest", "sha256")

    def digest(self, value: bytes) -> str:
        """Lets equal values be found, while a guess cannot be checked without the master key."""
        return hmac.digest(self._digest_key, value, "sha256").hex()

    def seal(self, value: bytes, place: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return FORMAT + base64.b64encode(nonce + self._cipher.encrypt(nonce, value, place.encode())).decode()

    def open(self, sealed: str, place: str) -> bytes:
        try:
            raw = _decode(sealed)
            return self._cipher.decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], place.encode())
        except (InvalidTag, ValueError):
            raise StateError(f"the sealed value at {place} is damaged") from None


def _decode(sealed: str) -> bytes:
    """Raises ValueError unless `seal` would have written exactly this text."""
    encoded = sealed[len(FORMAT) :]
    raw = base64.b64decode(encoded, validate=True)
    # The decoder overlooks the last group's unused bits, and in some versions of Python surplus padding.
    last_group = base64.b64encode(raw[-(len(raw) % 3 or 3) :]).decode()
    if not sealed.startswith(FORMAT) or encoded[(len(raw) - 1) // 3 * 4 :] != last_group:
        raise ValueError("not as it was sealed")
    return raw


def key_file_for(state: Path) -> Path:
    return state.with_name(state.name + ".key")


def open_sealer(db: Connection, state: State, environ: Mapping[str, str]) -> Sealer:
    """The state's sealer. The first use fixes the master key; after that no other is accepted."""
    check = meta.get(db, "master_key_check")
    if VARIABLE in environ and FILE_VARIABLE in environ:
        raise UsageError(f"both {VARIABLE} and {FILE_VARIABLE} are set: unset one")
    if VARIABLE in environ:
        master_key, source = environ[VARIABLE].strip(), VARIABLE
    elif FILE_VARIABLE in environ:
        master_key, source = _read_key_file(Path(environ[FILE_VARIABLE])), environ[FILE_VARIABLE]
    elif not isinstance(state, Path):
        which = (
            "the key that sealed it" if check else "a secret, such as the output of `openssl rand -base64 32`"
        )
        raise UsageError(f"a PostgreSQL state needs {VARIABLE}: set it on every node to {which}")
    elif (key_file := key_file_for(state)).exists():
        master_key, source = _read_key_file(key_file), str(key_file)
    elif check:
        raise StateError(
            f"the state {state} is sealed, but its key is missing: restore {key_file} or set {VARIABLE}"
        )
    else:
        master_key, source = _create_key_file(key_file), str(key_file)
    if len(master_key) < _MIN_LENGTH:
        raise UsageError(f"the master key in {source} needs at least {_MIN_LENGTH} characters")

    salt = meta.get(db, "master_key_salt") or secrets.token_hex(16)
    sealer = Sealer(master_key, salt)
    if check is None:
        meta.put(db, "master_key_salt", salt)
        meta.put(db, "master_key_check", sealer.seal(b"", "master_key_check"))
        return sealer
    try:
        sealer.open(check, "master_key_check")
    except StateError:
        raise StateError(f"the master key in {source} is not the one that sealed the state {state}") from None
    return sealer


def _read_key_file(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise UsageError(f"cannot read the master key in {path}: {error.strerror}") from None


def _create_key_file(path: Path) -> str:
    master_key = secrets.token_urlsafe(32)
    draft = path.with_name(path.name + ".new")
    with open(draft, "w", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(master_key + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    return master_key

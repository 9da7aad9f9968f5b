"""Secrets at rest. This protects a stolen copy of the database, not a compromised host."""

import base64
import hashlib
import hmac
import os
import secrets
from collections.abc import Mapping, Sequence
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
_SALT = "master_key_salt"
_CHECK = "master_key_check"


class Sealer:
    """Encrypts values with the master key. Each is bound to its place in the database, and opens nowhere else."""

    def __init__(self, master_key: str, salt: str, earlier_digest_keys: Sequence[bytes] = ()) -> None:
        # Stretched, because an operator may choose a phrase rather than random bytes.
        key = hashlib.pbkdf2_hmac("sha256", os.fsencode(master_key), salt.encode(), 100_000)
        self._cipher = AESGCM(hmac.digest(key, b"seal", "sha256"))
        # A digest passes through each in turn, so a rotation can bring stored ones along without their values.
        self.digest_keys = [*earlier_digest_keys, hmac.digest(key, b"digest", "sha256")]

    def digest(self, value: bytes) -> str:
        """Lets equal values be found, while a guess cannot be checked without the master key."""
        for key in self.digest_keys:
            value = hmac.digest(key, value, "sha256")
        return value.hex()

    def inner_digest(self, value: bytes) -> str:
        """Stands for a value within another digest's input. No rotation changes it, so it must not be stored."""
        return hmac.digest(self.digest_keys[0], value, "sha256").hex()

    def carry_over(self, digest: str) -> str:
        """Turns a digest made under the previous master key into this one's digest of the same value."""
        return hmac.digest(self.digest_keys[-1], bytes.fromhex(digest), "sha256").hex()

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


def next_key_file(key_file: Path) -> Path:
    """Where a rotation puts the new key before it commits."""
    return key_file.with_name(key_file.name + ".next")


def own_key_file(state: State, environ: Mapping[str, str]) -> Path | None:
    """The key file that the gateway keeps beside a SQLite state, unless the operator gives the key."""
    is_given = VARIABLE in environ or FILE_VARIABLE in environ
    if is_given or not isinstance(state, Path):
        return None
    # A link keeps the key apart from the state, and a rotation must not bring it back.
    return key_file.resolve() if (key_file := key_file_for(state)).is_symlink() else key_file


def is_sealed(db: Connection) -> bool:
    return meta.get(db, _CHECK) is not None


def open_sealer(db: Connection, state: State, environ: Mapping[str, str]) -> Sealer:
    """The state's sealer. The first use fixes the master key; after that only a rotation changes it."""
    has_key = is_sealed(db)
    master_key, source = _find_master_key(state, environ, has_key)
    check_length(master_key, f"the master key in {source}")
    if not has_key:
        salt = secrets.token_hex(16)
        adopt(db, first := Sealer(master_key, salt), salt)
        return first
    if sealer := sealer_for(db, master_key):
        return sealer
    if isinstance(state, Path) and (key_file := own_key_file(state, environ)):
        # An earlier release put the new key beside a link. Its rotation ends as it meant to, by replacing the link.
        for place in (key_file, key_file_for(state)):
            if sealer := _finish_rotation(db, place):
                return sealer
    raise StateError(f"the master key in {source} is not the one that sealed the state {state}")


def sealer_for(db: Connection, master_key: str) -> Sealer | None:
    """None unless this is the state's master key."""
    sealer = Sealer(master_key, meta.get(db, _SALT) or "")
    try:
        earlier = sealer.open(meta.get(db, _CHECK) or "", _CHECK)
    except StateError:
        return None
    sealer.digest_keys[:0] = map(bytes.fromhex, earlier.decode().split())
    return sealer


def adopt(db: Connection, sealer: Sealer, salt: str) -> None:
    """The value that proves the key also holds the digest keys from before each rotation."""
    earlier = " ".join(key.hex() for key in sealer.digest_keys[:-1])
    meta.put(db, _SALT, salt)
    meta.put(db, _CHECK, sealer.seal(earlier.encode(), _CHECK))


def check_length(master_key: str, which: str) -> None:
    if len(master_key) < _MIN_LENGTH:
        raise UsageError(f"{which} needs at least {_MIN_LENGTH} characters")


def _find_master_key(state: State, environ: Mapping[str, str], has_key: bool) -> tuple[str, str]:
    """The key, and where it is kept."""
    if VARIABLE in environ and FILE_VARIABLE in environ:
        raise UsageError(f"both {VARIABLE} and {FILE_VARIABLE} are set: unset one")
    if VARIABLE in environ:
        return environ[VARIABLE].strip(), VARIABLE
    if FILE_VARIABLE in environ:
        return read_key_file(Path(environ[FILE_VARIABLE])), environ[FILE_VARIABLE]
    if not isinstance(state, Path):
        which = (
            "the key that sealed it"
            if has_key
            else "a secret, such as the output of `openssl rand -base64 32`"
        )
        raise UsageError(f"a PostgreSQL state needs {VARIABLE}: set it on every node to {which}")
    if not (key_file := key_file_for(state)).exists():
        if has_key:
            raise StateError(
                f"the state {state} is sealed, but its key is missing: restore {key_file} or set {VARIABLE}"
            )
        write_key_file(key_file, secrets.token_urlsafe(32))
    return read_key_file(key_file), str(key_file)


def _finish_rotation(db: Connection, key_file: Path) -> Sealer | None:
    if not (waiting := next_key_file(key_file)).exists():
        return None
    if sealer := sealer_for(db, read_key_file(waiting)):
        waiting.replace(key_file)
        _sync_folder(key_file.parent)
    return sealer


def read_key_file(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise UsageError(f"cannot read the master key in {path}: {error.strerror}") from None


def write_key_file(path: Path, master_key: str, like: Path | None = None) -> None:
    """Whole or not at all. If root writes it, it gets the owner of `like`, so that the gateway can read it."""
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    with open(draft, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if like and os.geteuid() == 0:
            os.fchown(file.fileno(), like.stat().st_uid, like.stat().st_gid)
        file.write(master_key + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

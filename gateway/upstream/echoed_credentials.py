"""Masks the credentials that an MCP server was given in the messages that it sends, before they are parsed.

A result must stay usable, so this takes fewer values for secrets than the log does: only those whose name says so.
"""

import base64
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from urllib.parse import unquote

from gateway.upstream.redaction import MASK

# A name and the value that it was given. A flag is a name too.
Named = tuple[str, str]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIAL_WORD = re.compile(
    r".*(token|secret|passw(or)?d|passphrase|credential|cookie)s?|(api|access|secret|private|app|auth|license)?keys?"
    r"|pass|pwd|pw|pat|auth|authorization|bearer|jwt|sig|signature|creds?|session|sessionid|xox[a-z]"
)
# As the last word of a name, these say that the value is only about a credential.
_ABOUT_WORD = re.compile(
    r"file|path|dir|directory|folder|root|url|uri|endpoint|host|domain|port|id|name|user|username|email|type|mode"
    r"|method|scheme|header|prefix|provider|scopes?|issuer|audience|region|format|algorithm|enabled|limit|ttl"
    r"|timeout|expiry|version|store|backend|source|project"
)
_SECRET_ENDINGS = ("session id", "key id", "secret id", "auth header", "authorization header")
_PUBLIC_WORDS = frozenset({"public", "publishable", "project", "space", "partition", "sort", "cache", "max"})
# Inside a value: a URL's password, a token after its scheme, and NAME=VALUE or NAME: VALUE.
_USER_INFO = re.compile(r"(?:://|^)([^/:@\s]*)(?::(?!//)([^/\s]+))?@")
_SCHEME = re.compile(r"\b(Bearer|Basic|Token) +([^\s\"',]+)", re.IGNORECASE)
_PAIR = re.compile(r"""(?<![\w-])(?=([\w-]++)["']? ?[=:] ?(?:"([^"]*)|'([^']*)|([^\s"'&;,]+)))""")
_PATH_TOKEN = re.compile(r"/([\w-]*)(?=/((?=[\w=-]*\d)(?=[\w=-]*[A-Za-z])[\w=-]{20,})(?![^/?#]))")
_SHORTEST = 4
# Such a value is also an ordinary word or number, such as `postgres`. It is masked only after its name.
_ORDINARY = re.compile(r".{1,5}|[A-Za-z]{1,8}|[\d.]{1,11}", re.DOTALL)
# Not a bare number of the message's own JSON, which the mask would break.
_AFTER_NAME = rb"""[\\"' :=,]{1,16}(?<![^\\]"[:,])(?<![^\\]"[:,] )"""
_SWITCHES = ("true", "false", "none", "null")
_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t"}
_ESCAPED_ALNUM = re.compile(rb"\\u00(?:3[0-9]|[46][1-9a-fA-F]|[57][0-9aA])")
_MAX_UNESCAPED = 20_000


class _Secret:
    """One value, however its signs are escaped: for JSON, for JSON inside JSON, or for a URL."""

    def __init__(self, value: str, after: bytes = b"") -> None:
        self.value, self._after = value, after
        # No encoder changes these, so a message without them needs no closer look.
        self.anchor = max(re.findall(r"[A-Za-z0-9]*", value), key=len).encode()

    @cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        spelt = b"".join(map(_spellings, self.value))
        return re.compile(rb"(%b)%b(?![A-Za-z0-9])" % (self._after, spelt) if self._after else spelt)

    def mask(self, message: bytes) -> bytes:
        return self._pattern.sub((rb"\1" if self._after else b"") + MASK.encode(), message)


def _spellings(character: str) -> bytes:
    raw = character.encode(errors="replace")
    if raw.isalnum():
        return raw
    units = re.findall("....", character.encode("utf-16-be", "replace").hex())
    escaped = "".join(rf"\\{{1,4}}u{unit}" for unit in units)
    percent = "".join(f"%{byte:02x}" for byte in raw)
    if character in _SHORT_ESCAPES:
        plain = rb"\\{1,4}" + _SHORT_ESCAPES[character].encode()
    elif character == "\\":
        plain = rb"(?:\\\\){1,2}"
    else:
        plain = (rb"\\{0,7}" if character in '"/' else b"") + re.escape(raw)
    return b"(?:%b|(?i:%b|%b))" % (plain, escaped.encode(), percent.encode())


class CredentialMask:
    """Masks configured credentials, and the latest tokens of an account, in a message as it arrived."""

    def __init__(self, configured: Iterable[Named], tokens: Callable[[], tuple[str, ...]]) -> None:
        self._configured = [secret for name, value in configured for secret in _secrets_in(name, value)]
        self._tokens = tokens
        self._masked: tuple[str, ...] | None = None
        self._secrets: list[_Secret] = []

    def with_tokens(self, tokens: Callable[[], tuple[str, ...]]) -> "CredentialMask":
        mask = CredentialMask((), tokens)
        mask._configured = self._configured
        return mask

    def __call__(self, message: bytes) -> bytes:
        if (tokens := self._tokens()) != self._masked:
            secrets = [*self._configured, *map(_Secret, filter(None, tokens))]
            self._masked, self._secrets = tokens, sorted(secrets, key=lambda secret: -len(secret.value))
        if not self._secrets:
            return message
        masked = plain = _unescaped(message) if b"\\u00" in message else message
        for secret in self._secrets:
            if secret.anchor in masked:
                masked = secret.mask(masked)
        return message if masked == plain else masked


def _unescaped(message: bytes) -> bytes:
    """The same JSON with no letter or digit escaped. No common encoder escapes any, so few are expected."""
    if not _ESCAPED_ALNUM.search(message):
        return message
    # An escaped backslash is set aside, since it begins no escape. JSON has no raw NUL.
    apart = message.replace(b"\\\\", b"\0")
    plain = _ESCAPED_ALNUM.sub(lambda found: bytes.fromhex(found[0][4:].decode()), apart, _MAX_UNESCAPED)
    return plain.replace(b"\0", b"\\\\")


def named_arguments(arguments: Sequence[str]) -> Iterator[Named]:
    """Each of a program's arguments, under the flag before it."""
    for before, argument in zip(["", *arguments], arguments, strict=False):
        is_value = before.startswith("-") and "=" not in before and not argument.startswith("--")
        yield before if is_value else "", argument
        if argument.startswith("-") and "=" in argument:
            yield argument.partition("=")[::2]


def _names_a_secret(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or not _PUBLIC_WORDS.isdisjoint(words[-2:-1]):
        return False
    is_about = _ABOUT_WORD.fullmatch(words[-1]) and " ".join(words[-2:]) not in _SECRET_ENDINGS
    return not is_about and any(map(_CREDENTIAL_WORD.fullmatch, words))


def _secrets_in(name: str, value: str) -> Iterator[_Secret]:
    found: dict[tuple[str, bytes], None] = {}
    for after, secret in _candidates(name, value.strip()):
        for form in (secret, unquote(secret)):
            if len(form) >= _SHORTEST and form.lower() not in _SWITCHES:
                found[form, after if _ORDINARY.fullmatch(form) else b""] = None
    yield from (_Secret(*secret) for secret in found)
    if "://" in value:
        # A long segment may as well be a workspace's id, so it is masked only as a part of this path.
        for before, segment in _PATH_TOKEN.findall(value):
            yield _Secret(segment, re.escape(before.encode()) + _spellings("/"))


def _candidates(name: str, value: str) -> Iterator[tuple[bytes, str]]:
    """Each secret, and a pattern for what comes before it."""
    pairs = [(found[0], "".join(found[1:])) for found in _PAIR.findall(value)]
    is_cookie = name.lower() == "cookie"
    for label, text in [(name, value), *pairs]:
        is_path = text.startswith(("/", "~/", "./")) and os.path.exists(os.path.expanduser(text))
        if (is_cookie or _names_a_secret(label)) and not is_path and not _SCHEME.fullmatch(f"{text} x"):
            yield re.escape(label.encode()) + _AFTER_NAME, text
    for user, password in _USER_INFO.findall(value):
        if password:
            yield re.escape(user.encode()) + b":", password
        elif value.startswith("http") and any(map(str.isdigit, user)):
            yield b"/", user
    for scheme, token in _SCHEME.findall(value):
        if scheme == "Bearer" or _names_a_secret(name) or any(_names_a_secret(label) for label, _ in pairs):
            yield scheme.encode() + b" ", token
            with suppress(ValueError):
                user, _, password = base64.b64decode(token, validate=True).decode().partition(":")
                yield from [(b":", password or user)] if scheme.lower() == "basic" else ()

"""Keeps the gateway's own credentials out of a response that echoes them."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from gateway.net.http_client import Url

MASK = "[redacted]"

# Masking `X-Team: platform` or `Api-Version: 2` wherever it appears would corrupt honest data.
_CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|pass|cookie|sig|cred|session|jwt|bearer", re.I)
_PUBLIC_NAME = re.compile(r"accept(-.*)?|content-.*|user-agent|prefer|origin|referer|.*version", re.I)
_SHORTEST_CREDENTIAL = 6
_SHORTEST_OTHER = 16
_SHORTEST_FRAGMENT = 4
# A path has no names to tell its secrets by. Like `redact_url`, take any longer segment for one.
_SHORTEST_SEGMENT = 8
_LONGEST_WORD = 19
_VERSION = re.compile(r"(api[-_]?)?v?\d[\d._-]{0,9}((alpha|beta|preview)\d*)?", re.I)


class Redactor:
    """Masks an upstream's credentials in text and JSON."""

    def __init__(self, headers: Mapping[str, str], url: Url) -> None:
        named = [*headers.items(), *parse_qsl(url.query.decode()), ("password", url.password or url.username)]
        if url.userinfo:
            named.append(("auth", base64.b64encode(f"{url.username}:{url.password}".encode()).decode()))
        forms = {form for name, value in named for secret in _secrets(name, value) for form in _forms(secret)}
        masks = dict.fromkeys(forms, MASK)
        segments = [unquote(segment) for segment in url.raw_path.partition(b"?")[0].decode().split("/")]
        # A segment may also be an account's id, which is honest data. So in a body it is masked only in a path.
        for segment in filter(_looks_like_token, segments):
            for form in _forms(segment):
                masks |= {slash + form: slash + MASK for slash in ("/", "%2F", "%2f") if form not in forms}
        self._masks = masks
        self._forms = sorted(masks, key=len, reverse=True)
        self._path_parts = sorted(_path_parts(segments), key=len, reverse=True)

    def header(self, value: str) -> str:
        """Masks more than `text` does, since `Link` and `Location` repeat the base URL as a matter of course."""
        value = self.text(value)
        for part in self._path_parts:
            value = value.replace(part, MASK)
        return value

    def text(self, text: str, *, cut: bool = False) -> str:
        for form in self._forms:
            text = text.replace(form, self._masks[form])
        if cut:  # the cut may have fallen inside a secret
            starts = (form[:n] for form in self._forms for n in range(_SHORTEST_FRAGMENT, len(form)))
            text = text.removesuffix(max(filter(text.endswith, starts), key=len, default=""))
        return text

    def value(self, value: Any) -> Any:
        """Redact JSON after parsing, so that escapes cannot hide a secret."""
        if not self._forms:
            return value
        whole = json.dumps(value, ensure_ascii=False, default=bool)  # only a number can be a RawJson here
        return self._masked(value) if any(form in whole for form in self._forms) else value

    def _masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._masked(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def names_a_credential(name: str) -> bool:
    return _CREDENTIAL_NAME.search(name) is not None


def _looks_like_token(segment: str) -> bool:
    if len(segment) > _LONGEST_WORD and segment.isalnum():
        return True
    has_both = any(map(str.isdigit, segment)) and any(map(str.isalpha, segment))
    return has_both and len(segment) >= _SHORTEST_CREDENTIAL and not _VERSION.fullmatch(segment)


def _path_parts(segments: list[str]) -> Iterator[str]:
    """Each segment that may be a secret, and its longer runs of characters that no encoding changes."""
    for segment in segments:
        if (len(segment) >= _SHORTEST_SEGMENT and not _VERSION.fullmatch(segment)) or _looks_like_token(
            segment
        ):
            yield from _forms(segment)
            yield from re.findall(rf"[\w-]{{{_SHORTEST_SEGMENT},}}", segment, re.ASCII)


def _secrets(name: str, value: str) -> Iterator[str]:
    if not _CREDENTIAL_NAME.search(name):
        if len(value) >= _SHORTEST_OTHER and not _PUBLIC_NAME.fullmatch(name):
            yield value
        return
    scheme, _, token = value.partition(" ")
    found = [value, token.strip()]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            found.append(password or user)
    if name.lower() == "cookie":
        found += [cookie.partition("=")[2].strip() for cookie in value.split(";")]
    yield from (secret for secret in found if len(secret) >= _SHORTEST_CREDENTIAL)


def _forms(secret: str) -> set[str]:
    escaped = json.dumps(secret)[1:-1]
    return {secret, escaped, escaped.replace("/", "\\/"), quote(secret), quote(secret, safe="")}

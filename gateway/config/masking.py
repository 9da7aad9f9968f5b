"""Masks secrets for display, and restores them in a URL that was edited while masked."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import SecretStr

from gateway.config import secret_files
from gateway.config.introspect import is_url, map_leaves
from gateway.config.values import PROXY_WORDS
from gateway.config.yaml_reader import Location

MASK = "********"

_TOKEN_LENGTH = 16  # a path segment of this length may be a token
_FILE = rf"\$\{{(?-i:{secret_files.PREFIX}){secret_files.PATH_PATTERN}\}}"
_BARE_REFERENCE = re.compile(
    rf"(?i)\s*(?:(?:bearer|basic|token) +)?(?:(?:\$\{{[A-Za-z_]\w*\}}|{_FILE}):?)+\s*"
)
_PART = rf"(?>{_FILE}|[^/?#])*"  # the slashes of a file's path do not end it
_URL = re.compile(rf"(?s)({_PART}://)?(?:({_PART})@)?({_PART})([^?#]*)(?:\?([^#]*))?(?:#(.*))?")
_SEGMENT = re.compile(rf"/({_PART})")

# A name is made of words, small numbers and versions: knowledge-base, CustomerService.svc, v1beta1, 2031-06-30.
_WORD_BREAK = re.compile(r"[-_.]|(?<=[a-z]{3})(?=[A-Z][a-z]{2})")
_WORD = re.compile(r"[A-Za-z](?:[a-z]{0,14}|[a-z]{0,5}\d{1,2})|[A-Z]{2,4}|\d{1,4}|v\d+(?:alpha|beta)\d*")
_UNPRONOUNCEABLE = re.compile(r"(?i)(?!https)[b-df-hj-np-tv-xz]{5}")
_SAYS_SECRET = re.compile(r"(?i)secret|token|passw|api.?key|^(?:sk|pk|key)[-_]")
_MAX_DIGITS = 8


class _UrlPart(NamedTuple):
    role: object  # identifies the part, so that it can be matched in an edited URL
    prefix: str
    text: str
    secret: bool


def _may_be_token(segment: str) -> bool:
    """Whether a path segment is long, and does not read as a name."""
    if len(segment) < _TOKEN_LENGTH:
        return False
    words = _WORD_BREAK.split(segment)
    is_name = all(_WORD.fullmatch(word) and not _UNPRONOUNCEABLE.search(word) for word in words)
    in_equal_groups = len(words) >= 4 and len(set(map(len, words))) == 1  # as licence keys are
    has_many_digits = sum(map(str.isdigit, segment)) > _MAX_DIGITS
    return not is_name or in_equal_groups or has_many_digits or bool(_SAYS_SECRET.search(segment))


def _parts(url: str) -> Iterator[_UrlPart]:
    match = _URL.fullmatch(url.strip())
    assert match is not None
    scheme, user, host, path, query, fragment = match.groups()
    yield _UrlPart("scheme", "", scheme or "", False)
    if user is not None:
        yield _UrlPart("user", "", user, True)
    # Where a variable gives the start, what follows it may already be path.
    yield _UrlPart("host", "" if user is None else "@", host, scheme is None)
    for index, segment in enumerate(_SEGMENT.findall(path)):
        yield _UrlPart(index, "/", segment, _may_be_token(segment))
    names: list[str] = []
    for item in [] if query is None else query.split("&"):
        name = found[0] if (found := re.match(r"[\w.\[\]-]{1,20}=(?=[^=])", item)) else ""
        yield _UrlPart((name, names.count(name)), ("&" if names else "?") + name, item[len(name) :], True)
        names.append(name)
    if fragment is not None:
        yield _UrlPart("fragment", "#", fragment, True)


def _masked(text: str) -> str:
    return text if not text or _BARE_REFERENCE.fullmatch(text) else MASK


def mask_url(url: str) -> str:
    return "".join(part.prefix + (_masked(part.text) if part.secret else part.text) for part in _parts(url))


def unmask_url(edited: str, old: str) -> str:
    """With each masked part taken from the old URL. One that was not masked there stays masked."""
    known = {part.role: part.text for part in _parts(old) if part.secret and _masked(part.text) == MASK}
    return "".join(p.prefix + (known.get(p.role, MASK) if p.text == MASK else p.text) for p in _parts(edited))


def origin_of(url: str) -> str:
    parts = {part.role: part.text for part in _parts(url)}
    scheme, host = parts["scheme"].lower(), parts["host"]
    default_port = {"http://": ":80", "https://": ":443"}.get(scheme, "")
    return scheme + (host if "${" in host else host.lower()).removesuffix(default_port)


def is_health_path(location: Location) -> bool:
    """Whether this is `health_check.path`, which is no secret except for its query."""
    return location[2:] == ("health_check", "path")


def is_proxy_word(value: str, location: Location) -> bool:
    """Whether this is `proxy: env` or `proxy: none`, which are neither addresses nor secrets."""
    return location[-1] == "proxy" and value in PROXY_WORDS and is_url(location)


def mask_leaf(value: Any, kind: Any, location: Location) -> Any:
    if not isinstance(value, str) or is_proxy_word(value, location):
        return value
    if location == ("state",):
        return mask_url(value) if "://" in value else value
    if is_health_path(location):
        return re.sub(r"(?s)[?#].*", lambda query: mask_url(query[0]), value)
    if kind is SecretStr:
        return mask_url(value) if is_url(location) else _masked(value)
    return value


def mask(document: Any) -> Any:
    """A copy of a config document with every secret masked."""
    return map_leaves(document, mask_leaf)

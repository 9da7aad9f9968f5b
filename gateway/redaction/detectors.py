"""The built-in detectors: for each, the forms that it knows, and a test of whether a candidate is real.

A form's pattern is run by RE2 and by `re`, on bytes. No pattern may read far and then fail, since the next search would
read the same text again: an open-ended one matches early, and leaves the rest to its `locate`.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

Span = tuple[int, int]
# A match's start, end and detector. A named tuple would cost as much to make as the match does to find.
Found = tuple[int, int, str]

# Stands between two texts that are scanned together. UTF-8 never has this byte.
BOUNDARY = b"\xff"


class Form(NamedTuple):
    """One way in which something is written. The pattern's only group is the candidate."""

    detector: str
    pattern: bytes
    # From the text and the candidate's span: what to redact, or None for a false alarm.
    locate: Callable[[bytes, int, int], Span | None]


# Secrets.

_TOKEN = rb"[A-Za-z0-9_-]"
_ALNUM = rb"[A-Za-z0-9]"
_PREFIXED = (
    rb"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",  # AWS
    rb"gh[pousr]_%b{30,}" % _ALNUM,
    rb"github_pat_\w{30,}",
    rb"gl(?:pat|dt|rt|ptt|oas|cbt)-%b{20,}(?:\.[a-z0-9]{2}\.[a-z0-9]{9})?" % _TOKEN,  # GitLab
    rb"(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{16,}",  # Slack
    rb"[sr]k_(?:live|test)_%b{16,}" % _ALNUM,  # Stripe
    rb"whsec_[A-Za-z0-9+/]{24,}=*",
    rb"sk-(?:ant|proj|svcacct|admin|or)-%b{24,}" % _TOKEN,  # Anthropic, OpenAI, OpenRouter
    rb"sk-%b{32,}" % _ALNUM,
    rb"(?:AIza|GOCSPX-|ya29\.)%b{28,}" % _TOKEN,  # Google
    rb"(?:npm|hf|gsk|dop_v1|doo_v1|dor_v1|shpat|shpss|lin_api|ntn|glsa)_%b{32,}" % _ALNUM,
    rb"pypi-AgE%b{30,}" % _TOKEN,
    rb"(?:hv[sbr]\.|dckr_pat_)%b{24,}" % _TOKEN,  # Vault, Docker
    rb"ATATT3[A-Za-z0-9_=-]{30,}",  # Atlassian
    rb"SG\.%b{22}\.%b{30,}" % (_TOKEN, _TOKEN),  # SendGrid
    rb"AGE-SECRET-KEY-1[A-Z0-9]{30,}",
    rb"mg[akprt]_%b{22,}(?:\.%b{43})?" % (_TOKEN, _TOKEN),  # this gateway's own
)
# Between a name and its value, in JSON, YAML, XML, a header or a shell.
_IS = rb"""[\t "'=:>\\\xff]{1,12}"""
_PLACEHOLDER = re.compile(rb"(?i)[$<{\[(*%]|x+$|\.+$|(?:your|my)?[_-]?(?:pass(?:word|wd)?|pwd|secret|token)$")
# Headers, quotes or line numbers may come before a key's first line of base64.
_PEM_LINES = re.compile(
    rb"(?:(?!-----)[^\xff]){0,120}?([A-Za-z0-9+/=]{16,}+(?:[\s\\]{1,16}+[A-Za-z0-9+/=]{16,}+)*+)"
)
_PEM_END = re.compile(rb"(?:[^-\xff]++|-(?!----))*+-----END [A-Z ]{0,40}-----")


def _varied(text: bytes, start: int, end: int) -> Span | None:
    """Manuals write xxxx for the secret part."""
    return (start, end) if text[max(start, end - 12) : end].strip(b"xX") else None


def _random(text: bytes, start: int, end: int) -> Span | None:
    """With no prefix to go by, it must not read like YOUR_ACCESS_TOKEN."""
    found = text[start:end]
    is_mixed = len(found.translate(None, b"0123456789")) < len(found) or (
        found.isalnum() and not (found.islower() or found.isupper())
    )
    return _varied(text, start, end) if is_mixed else None


def _jwt(text: bytes, start: int, end: int) -> Span | None:
    return (start, end) if text.count(b".", start, end) >= 2 else None


def _password(text: bytes, start: int, end: int) -> Span | None:
    return None if _PLACEHOLDER.match(text, start, end) else (start, end)


def _private_key(text: bytes, start: int, end: int) -> Span | None:
    """To its last line, or as far as it goes if it was cut short. A first line alone is no key."""
    if (lines := _PEM_LINES.match(text, end)) is None:
        return None
    if last := _PEM_END.match(text, lines.end()):
        return start, last.end()
    return (start, lines.end()) if len(lines[1]) >= 40 else None


# Numbers.

_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_ISSUERS_OF_16 = (
    rb"(?:4\d{3}|5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|6011|64[4-9]\d|6[25]\d\d|35[2-8]\d)"
)
_CARDS = (
    _ISSUERS_OF_16 + rb"(?:\d{12}|(?: \d{4}){3}|(?:-\d{4}){3})",
    rb"3[47]\d\d(?:\d{11}| \d{6} \d{5}|-\d{6}-\d{5})",  # American Express
    rb"3(?:0[0-5]|[68]\d)\d(?:\d{10}| \d{6} \d{4}|-\d{6}-\d{4})",  # Diners Club
)
_LAST_GROUPS = re.compile(rb"(?: \d{4}){1,3}+(?! ?\d{4}|\w)")
_SPACED_CARD = re.compile(_ISSUERS_OF_16 + rb"(?: \d{4}){3}")
_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_LETTER_VALUES = {letter: str(letter - 55) for letter in range(ord("A"), ord("Z") + 1)}


def _iban_pattern(length: int, countries: str) -> bytes:
    groups, rest = divmod(length - 4, 4)
    spaced = f"(?: [A-Z0-9]{{4}}){{{groups}}}" + (f" [A-Z0-9]{{{rest}}}" if rest else "")
    return rf"(?:{countries.replace(' ', '|')})\d\d(?:[A-Z0-9]{{{length - 4}}}|{spaced})".encode()


def _stands_alone(text: bytes, start: int, end: int) -> bool:
    """False for a part of a decimal number, a UUID or another id with dashes."""
    before, after = text[max(start - 2, 0) : start], text[end : end + 2]
    return not (
        (before[1:] in (b".", b"-") and before[:1].isdigit()) or (after[:1] in b".-" and after[1:].isdigit())
    )


def _card(text: bytes, start: int, end: int) -> Span | None:
    digits = text[start:end].translate(None, b" -")
    luhn = sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - len(digits) * ord("0")
    if luhn % 10 == 0:
        return (start, end) if _stands_alone(text, start, end) else None
    # The candidate may have begun with another number, that stands before a card's four groups.
    more = _LAST_GROUPS.match(text, end)
    later = more and _SPACED_CARD.fullmatch(text, more.end() - 19, more.end())
    return _card(text, *later.span()) if later else None


def _iban(text: bytes, start: int, end: int) -> Span | None:
    iban = text[start:end].replace(b" ", b"").decode()
    return (start, end) if int((iban[4:] + iban[:4]).translate(_LETTER_VALUES)) % 97 == 1 else None


def _ssn(text: bytes, start: int, end: int) -> Span | None:
    """There is no checksum, but some areas, groups and serials are never issued."""
    digits = text[start:end].translate(None, b" -")
    area, group, serial = digits[:3], digits[3:5], digits[5:]
    is_issued = b"000" < area < b"900" and area != b"666" and group != b"00" and serial != b"0000"
    return (start, end) if is_issued and _stands_alone(text, start, end) else None


# Email addresses. A result may have one in every row, so they have a quicker search of their own.

_DOMAIN = re.compile(rb"@(?<=\w@)(?:[A-Za-z0-9-]++\.)+([A-Za-z]{2,24})\b")
# Read backwards from the @: not git@host, a URL's user or its password, and then the local part.
_LOCAL_PART_REVERSED = re.compile(
    rb"(?!tig[.'+-]*+(?![\w%])|[\w.%+'-]*+//:|[\w.~%!$&*+;=^-]++:[\w.%+-]*+//:)[\w.%+'-]{0,63}[\w%]"
)
_FILE_TYPES = frozenset(b"png jpg jpeg gif svg webp avif js mjs ts css json yaml yml html service".split())


def find_emails(text: bytes) -> Iterator[Found | None]:
    """None stands for a false alarm, such as logo@2x.png."""
    size, backwards = len(text), b""
    for domain in _DOMAIN.finditer(text):
        backwards = backwards or text[::-1]
        at, end = domain.span()
        local = domain[1] not in _FILE_TYPES and _LOCAL_PART_REVERSED.match(backwards, size - at)
        yield (size - local.end(), end, "emails") if local else None


FORMS = (
    Form("secrets", rb"\b(%b)" % b"|".join(_PREFIXED), _varied),
    Form("secrets", rb"\b(eyJ%b{8,}(?:\.%b+){0,4})" % (_TOKEN, _TOKEN), _jwt),
    Form("secrets", rb"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----)", _private_key),
    Form(
        "secrets",
        rb"(?i:secret_?access_?key|aws_?secret_?key|AccountKey)%b([A-Za-z0-9+/]{40,}=*)" % _IS,
        _random,
    ),
    Form("secrets", rb"(?i:aws_?session_?token)%b([A-Za-z0-9+/]{40,}=*)" % _IS, _random),
    Form("secrets", rb"(?i:authorization%b(?:bearer|basic|token)) ([A-Za-z0-9_.~+/-]{16,}=*)" % _IS, _random),
    Form(
        "secrets", rb"hooks\.slack\.com/services/T[A-Z0-9]{8,12}/B[A-Z0-9]{8,12}/(%b{20,})" % _ALNUM, _varied
    ),
    Form("secrets", rb"://[A-Za-z0-9_.%+-]*:([A-Za-z0-9_.~%!$&*+;=^-]+)@", _password),
    Form("payment_cards", rb"\b(%b)\b" % b"|".join(_CARDS), _card),
    Form("ibans", rb"\b(%b)\b" % b"|".join(_iban_pattern(*item) for item in _IBAN_COUNTRIES.items()), _iban),
    Form("us_ssns", rb"\b(\d{3}-\d\d-\d{4})\b", _ssn),
    Form(
        "us_ssns", rb"(?i:\bssn|_ssn|social.?security.?(?:number|no\.?)?)%b(\d{3} ?\d\d ?\d{4})\b" % _IS, _ssn
    ),
)

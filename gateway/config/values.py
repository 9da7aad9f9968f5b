"""The kinds of value that config fields hold, each with its check. No message repeats a secret."""

import hashlib
import ipaddress
import json
import os
import re
import ssl
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import SplitResult, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SecretStr,
    TypeAdapter,
    ValidationInfo,
)

from gateway.config.database_url import PostgresUrl, State
from gateway.policy.acl import pattern_problem
from gateway.policy.rules import schema_problem

KIB = 1024
MIB = 1024 * KIB
PROXY_WORDS = ("env", "none")
MIN_KEY_LENGTH = 16
MAX_URL_LENGTH = 4096
MAX_COUNT = 10**15  # small enough to be exact as a float
MAX_SECONDS = 10**10  # small enough that now plus this is a valid date

# The transport sets these; a configured value would corrupt the request or cross sessions.
RESERVED_HEADERS = frozenset(
    {"connection", "content-encoding", "content-length", "expect", "host", "keep-alive", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "last-event-id"}
    | {"mcp-method", "mcp-name", "mcp-protocol-version", "mcp-session-id"}
)


class Invalid(ValueError):
    """A refused value, with the likely fix."""

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.fix = fix


@dataclass
class ValidationContext:
    """The validation context: where relative paths start, and the files that the config names."""

    folder: Path
    files_must_exist: bool = True
    files: list[Path] = field(default_factory=list)


def key_digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()


def is_host(text: str) -> bool:
    """A host name or an IP address, the latter without brackets."""
    if ":" not in text and not re.fullmatch(r"[\d.]+", text):
        return re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", text) is not None
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def parse_datetime(value: Any) -> datetime:
    try:
        parsed = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value.strip())
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (AttributeError, ValueError, OverflowError):
        raise Invalid("is not an ISO 8601 date", "write it like 2031-06-30 or 2031-06-30T17:00:00Z") from None


def parse_bool(value: Any) -> bool | None:
    """Parses a raw value as a boolean field would; None if it is not one."""
    try:
        return value if isinstance(value, bool) else TypeAdapter(bool).validate_python(value)
    except ValueError:
        return None


def _json_object(value: Any) -> Any:
    if isinstance(value, str):
        try:
            value = json.loads(value, object_pairs_hook=_without_duplicates) if value.strip() else {}
        except json.JSONDecodeError as error:
            raise Invalid(f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
        except RecursionError:
            raise Invalid("is nested too deeply") from None
    if value is not None and not isinstance(value, dict):
        raise Invalid("must be a mapping, or a JSON object in a string")
    return value


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise Invalid(f"duplicate key {key[:100]!r}", "merge the two, or remove one")
        mapping[key] = value
    return mapping


def _url_path(text: str) -> str:
    if not re.fullmatch(r"/(?!/)[!-~]*", text):
        raise Invalid("must be a path that starts with one /", "write it like /health")
    return text


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise Invalid("must be a number, not true or false")
    return value


def _at_most_max_count(number: int) -> int:
    """Not a `Field(le=...)`, which would replace a field's own, tighter one."""
    if number > MAX_COUNT:
        raise Invalid(f"must be at most {MAX_COUNT}")
    return number


def _name(name: str) -> str:
    if not name or name != name.strip() or not name.isprintable():
        raise Invalid("is empty, or has a space at one end or an invisible character")
    return name


def _label(label: str) -> str:
    """Lower case only, so that `Untrusted` on a tool cannot miss `untrusted` in a rule."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.:-]{0,63}", label):
        raise Invalid(
            "a label takes up to 64 of a-z, 0-9 and _ . : -, and starts with a letter or digit",
            "give each label its own list item, like [untrusted, private]",
        )
    return label


def _server_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        cleaned = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("_-")
        raise Invalid(
            "a server's name takes only a-z, 0-9, _ and -, and starts with a letter or digit",
            f"rename it to '{cleaned}'" if cleaned and ":" not in name else "",
        )
    return name


def _split_url(text: str) -> SplitResult | None:
    try:
        url = urlsplit(text)
        usable = url.port != 0 and is_host(url.hostname or "")
    except ValueError:  # its message quotes the URL, which may hold a password
        return None
    return url if usable and url.scheme and text.isprintable() and " " not in text else None


def check_endpoint(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    url = _split_url(text)
    if url is None or url.scheme not in ("http", "https"):
        raise Invalid("is not an http:// or https:// URL", "write it like https://mcp.example.com/mcp")
    if not (url.hostname or "").isascii():
        raise Invalid("has a non-ASCII host name", "write the host in its xn-- form")
    if len(text) > MAX_URL_LENGTH:
        raise Invalid(f"is longer than {MAX_URL_LENGTH} characters")
    return SecretStr(text)


def check_proxy_url(text: str) -> str:
    url = _split_url(text)
    if url is None or url.scheme not in ("http", "https") or not (url.hostname or "").isascii():
        fix = "write `env`, `none`, or a URL like http://proxy.example.com:3128"
        raise Invalid("is not an http:// or https:// proxy's URL", fix)
    if url.path not in ("", "/") or url.query or url.fragment:
        raise Invalid("has text after its host and port", "percent-encode any / ? or # in the password")
    return text


def check_proxy(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    return SecretStr(text if text in PROXY_WORDS else check_proxy_url(text))


def _origin(text: str) -> str:
    """The origin as a browser sends it, so that comparing strings is enough."""
    url = _split_url(text.strip())
    if url is None or url.path not in ("", "/") or url.query or url.fragment or "@" in url.netloc:
        raise Invalid(
            "is not an origin", "give scheme, host and port alone, no wildcard: https://app.example.com:8443"
        )
    default_port = {"http": ":80", "https": ":443"}.get(url.scheme, "")
    return f"{url.scheme}://{url.netloc.lower().removesuffix(default_port)}"


def _public_url(text: str) -> str:
    """Without a final slash. The path goes into cookies and pages as it is, so it has only plain characters."""
    found = re.fullmatch(
        r"(https?://[^/?#@]+)((?:/[\w~-][\w.~-]*)*)/?", text.strip(), re.ASCII | re.IGNORECASE
    )
    if not (found and text.isascii() and _split_url(found[1])):
        raise Invalid(
            "is not an ASCII http:// or https:// address, with a path of only letters, digits and - . _ ~",
            "write it like https://mcp.example.com or https://example.com/gateway",
        )
    return _origin(found[1]) + found[2]


def is_secure_url(text: str) -> bool:
    """Whether it is HTTPS, or HTTP that never leaves this host."""
    try:
        url = urlsplit(text)
        if url.scheme == "http":
            return url.hostname == "localhost" or ipaddress.ip_address(url.hostname or "").is_loopback
    except ValueError:
        return False
    return url.scheme == "https" and bool(url.hostname) and text.isprintable()


def _client_metadata_url(text: str) -> str:
    if len(text) > 500 or not text.isascii() or not re.fullmatch(r"https://[\w.:\[\]-]+/[!-\"$-~]+", text):
        raise Invalid(
            "must be an https:// address with a path, and no user name or fragment",
            "write it like https://example.com/client.json",
        )
    return text


def _require_https(secret: SecretStr) -> SecretStr:
    if not is_secure_url(secret.get_secret_value()):
        raise Invalid("must be https://, unless it is on loopback", "keys fetched in clear could be replaced")
    return secret


def _issuer(text: str) -> str:
    if not is_secure_url(text) or re.search(r"[?#@\s]", text):
        raise Invalid(
            "must be an https:// address with no query, unless it is on loopback",
            "copy the provider's issuer",
        )
    if "/.well-known/" in text:
        raise Invalid("is the discovery document's address", "leave out /.well-known/ and what follows it")
    return text


def _scope(text: str) -> str:
    if not re.fullmatch(r"[!#-+\--\[\]-~]+", text):
        raise Invalid("is not one OAuth scope", "give each scope its own list item")
    return text


def _who(text: str) -> str:
    """Addresses are compared in lower case. A group's name is compared as it is."""
    if not (found := re.fullmatch(r"(email|domain): *(.*)", text, re.IGNORECASE)):
        return text
    kind, address = found[1].lower(), found[2]
    if not re.fullmatch(r"[^@\s*]+@[^@\s*]+" if kind == "email" else r"[^@\s*]+", address):
        raise Invalid(f"is not a usable {kind}", "write it like email:ann@example.com or domain:example.com")
    return f"{kind}:{address.lower() if address.isascii() else address}"


def _approvers(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise Invalid("is empty", "name a group or an email:ADDRESS, or remove it so that only admins decide")
    return names


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise Invalid("is not an IP address or a network", "write it like 127.0.0.1 or 10.0.0.0/8") from None


def _host_or_network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        return _host_name(text)


def _header_prefix(text: str) -> str:
    if not (text.isascii() and text.isprintable()) or text.startswith(" "):
        raise Invalid("must be printable ASCII, and not start with a space")
    return text


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _host_name(text: str) -> str:
    host = text.strip().lower().removeprefix("[").removesuffix("]")
    if not is_host(host):
        raise Invalid("is not a host name", "leave out scheme, port and wildcards: gateway.example.com")
    return host


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
        raise Invalid("is not a valid header name", "write each header as `Name: value`")
    if name.lower() in RESERVED_HEADERS:
        raise Invalid("the gateway sets this header itself", "remove it")
    return name


def _forwarded_header(name: str) -> str:
    if _header_name(name).lower() in (
        "authorization",
        "cookie",
        "accept",
        "accept-encoding",
        "content-type",
    ) or name.lower().startswith("mcp-"):
        raise Invalid("this header is between the caller and the gateway, and cannot be forwarded")
    return name.lower()


def _variable_name(name: str) -> str:
    if "=" in _name(name):
        raise Invalid("is not the name of an environment variable", "write each as `NAME: value`")
    return name


def _process_text(secret: SecretStr) -> SecretStr:
    if "\0" in secret.get_secret_value():
        raise Invalid("holds a NUL character")
    return secret


def _rule_schema(schema: dict[str, Any]) -> dict[str, Any]:
    if problem := schema_problem(schema):
        raise Invalid(problem)
    return schema


def _ca_file(path: Path, info: ValidationInfo) -> Path:
    if isinstance(info.context, ValidationContext) and info.context.files_must_exist:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        except OSError:
            raise Invalid(f"{path} holds no PEM certificate") from None
    return path


def _client_key(key: Path | None, info: ValidationInfo) -> Path | None:
    """Also run when there is none, since the certificate's file may then hold the key."""
    cert = info.data.get("client_cert")
    if cert and isinstance(info.context, ValidationContext) and info.context.files_must_exist:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(cert, key, password="")
        except OSError:
            if key is None:
                raise Invalid("is required, unless client_cert holds the unencrypted key too") from None
            text = "is not the unencrypted PEM key of a PEM certificate in client_cert"
            raise Invalid(text, "`openssl pkey -in KEY` prints a key without its password") from None
    return key


def _header_value(secret: SecretStr) -> SecretStr:
    # A value that came from a file or a YAML block ends in a newline, which is no part of it.
    text = secret.get_secret_value().strip()
    if not re.fullmatch(r"[\t -~]*", text):
        raise Invalid("has a line break, or a control or non-ASCII character, which a header cannot carry")
    return SecretStr(text)


def _authorization(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().lower()
    if text in ("", "bearer", "basic"):
        raise Invalid("holds no credential", "if it comes from a variable, that variable is empty")
    if text.startswith("authorization:"):
        raise Invalid("is the header's value alone", "remove `Authorization:` from its start")
    return secret


def _token(secret: SecretStr) -> SecretStr:
    if len(secret.get_secret_value()) < MIN_KEY_LENGTH:
        raise Invalid(
            f"must have at least {MIN_KEY_LENGTH} characters", "make one with `openssl rand -hex 24`"
        )
    return secret


def _sha256(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text.strip()):
        raise Invalid("must be 64 hexadecimal digits", 'make it with `printf %s "$KEY" | sha256sum`')
    return text.strip().lower()


def _tool_pattern(pattern: str) -> str:
    if problem := pattern_problem(pattern):
        raise Invalid(problem)
    return pattern


def _local_path(value: Any, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise Invalid("must be the path of a file")
    if "://" in str(value):
        raise Invalid("must be the path of a file, not a URL")
    path = Path(os.path.expanduser(value))
    return info.context.folder / path if isinstance(info.context, ValidationContext) else path


def _state(value: Any, info: ValidationInfo) -> State:
    if isinstance(value, str) and re.match(r"(?i)\s*(postgres(ql)?[:+]|[\w+:]+://)", value):
        try:
            return PostgresUrl(value)
        except ValueError as error:
            raise Invalid("is neither the path of a file nor a PostgreSQL URL", str(error)) from None
    return value if isinstance(value, PostgresUrl) else _local_path(value, info)


def _input_file(path: Path, info: ValidationInfo) -> Path:
    if isinstance(info.context, ValidationContext):
        info.context.files.append(path)
        if info.context.files_must_exist and not (os.path.isfile(path) and os.access(path, os.R_OK)):
            # Key material pasted in place of its path must not be echoed.
            shown = "that path" if "-----" in str(path) else path
            raise Invalid(f"there is no readable file at {shown}", "paths are relative to the config file")
    return path


Integer = Annotated[int, AfterValidator(_at_most_max_count), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(gt=0), AfterValidator(_at_most_max_count), BeforeValidator(_not_boolean)]
Seconds = Annotated[float, Field(gt=0, le=MAX_SECONDS, allow_inf_nan=False), BeforeValidator(_not_boolean)]
SecondsOrZero = Annotated[
    float, Field(ge=0, le=MAX_SECONDS, allow_inf_nan=False), BeforeValidator(_not_boolean)
]
Rate = Seconds
JsonObject = Annotated[Any, AfterValidator(_json_object)]
UrlPath = Annotated[str, AfterValidator(_url_path)]
DateTime = Annotated[datetime, BeforeValidator(parse_datetime)]
Name = Annotated[str, AfterValidator(_name)]
ClientMetadataUrl = Annotated[str, AfterValidator(_client_metadata_url)]
Label = Annotated[str, AfterValidator(_label)]
ServerName = Annotated[str, AfterValidator(_server_name)]
Endpoint = Annotated[SecretStr, AfterValidator(check_endpoint)]
ProxySetting = Annotated[SecretStr, AfterValidator(check_proxy)]
Origin = Annotated[str, AfterValidator(_origin)]
PublicUrl = Annotated[str, AfterValidator(_public_url)]
SecureEndpoint = Annotated[Endpoint, AfterValidator(_require_https)]
HostName = Annotated[str, AfterValidator(_host_name)]
Network = Annotated[str, AfterValidator(_network)]
HostOrNetwork = Annotated[str, AfterValidator(_host_or_network)]
Issuer = Annotated[Name, AfterValidator(_issuer)]
Scope = Annotated[str, AfterValidator(_scope)]
Who = Annotated[Name, AfterValidator(_who)]
Approvers = Annotated[tuple[Who, ...], AfterValidator(_approvers)]
Audience = Annotated[tuple[Name, ...], Field(min_length=1), BeforeValidator(_as_list)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
HeaderPrefix = Annotated[str, AfterValidator(_header_prefix)]
HeaderValue = Annotated[SecretStr, AfterValidator(_header_value)]
Authorization = Annotated[HeaderValue, AfterValidator(_authorization)]
Token = Annotated[HeaderValue, AfterValidator(_token)]
Sha256 = Annotated[str, AfterValidator(_sha256)]
ToolPattern = Annotated[str, AfterValidator(_tool_pattern)]
LocalPath = Annotated[Path, BeforeValidator(_local_path)]
DatabaseLocation = Annotated[State, PlainValidator(_state)]
InputFile = Annotated[LocalPath, AfterValidator(_input_file)]
CaFile = Annotated[InputFile, AfterValidator(_ca_file)]
ClientKey = Annotated[InputFile | None, AfterValidator(_client_key)]
ForwardedHeader = Annotated[str, AfterValidator(_forwarded_header)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
ProcessText = Annotated[SecretStr, AfterValidator(_process_text)]
RuleSchema = Annotated[dict[str, Any], AfterValidator(_rule_schema)]

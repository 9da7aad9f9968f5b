"""Joins the `telemetry` section with the standard OTEL_* variables. The section wins."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr, TypeAdapter

from gateway.config import values
from gateway.config.model import Config
from gateway.net.proxy import ProxySetting
from gateway.net.tls import ClientCert

Signal = Literal["traces", "logs"]

_SAMPLERS = {"always_on": 1.0, "always_off": 0.0, "traceidratio": None}


class BadVariable(ValueError):
    """An OTEL_* variable that cannot be used. The text does not quote its value, which may be a secret."""


@dataclass(frozen=True)
class Receiver:
    """Where one signal is posted, and how."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    timeout_secs: float
    gzip: bool
    ca_file: Path | None
    client_cert: ClientCert | None
    proxy: ProxySetting


class Sampling(NamedTuple):
    """The share of requests that is traced, and whether a caller's own decision counts."""

    share: float
    follows_caller: bool


def receiver_for(signal: Signal, config: Config, environ: Mapping[str, str]) -> Receiver | None:
    """None if the signal is off. Raises BadVariable."""

    def named(suffix: str) -> str:
        own = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{suffix}"
        return own if _get(environ, own) else f"OTEL_EXPORTER_OTLP_{suffix}"

    def given(suffix: str) -> str:
        return _get(environ, named(suffix))

    settings = config.telemetry
    exporters = (_get(environ, f"OTEL_{signal.upper()}_EXPORTER") or "otlp").lower().replace(",", " ").split()
    is_disabled = _get(environ, "OTEL_SDK_DISABLED").lower() == "true" or "otlp" not in exporters
    if is_disabled or (signal == "logs" and not settings.logs):
        return None
    if settings.otlp_endpoint:
        url = _with_path(settings.otlp_endpoint.get_secret_value(), signal)
    elif url := given("ENDPOINT"):
        if given("PROTOCOL").lower() == "grpc":
            raise BadVariable(f"{named('PROTOCOL')} is grpc, but only OTLP over HTTP is spoken (port 4318)")
        try:
            values.check_endpoint(SecretStr(url))
        except values.Invalid:
            raise BadVariable(f"{named('ENDPOINT')} is not an http:// or https:// URL") from None
        if signal.upper() not in named("ENDPOINT"):  # a signal's own endpoint is used as it is
            url = _with_path(url, signal)
    else:
        return None
    headers = _headers(named("HEADERS"), given("HEADERS"))
    headers |= {name.lower(): value.get_secret_value() for name, value in settings.headers.items()}
    ca_file, cert, key = (
        Path(path) if path else None
        for path in map(given, ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"))
    )
    return Receiver(
        url,
        headers,
        (_number(environ, named("TIMEOUT"), 10_000, math.inf) or math.inf) / 1000,
        given("COMPRESSION").lower() == "gzip",
        settings.ca_file or ca_file,
        ClientCert(cert, key) if cert else None,
        config.proxy,
    )


def sampling_of(config: Config, environ: Mapping[str, str]) -> Sampling:
    """Raises BadVariable."""
    if (share := config.telemetry.sample) is not None:
        return Sampling(share, follows_caller=share > 0)
    name = _get(environ, "OTEL_TRACES_SAMPLER").lower() or "parentbased_always_on"
    if (root := name.removeprefix("parentbased_")) not in _SAMPLERS:
        raise BadVariable(
            f"OTEL_TRACES_SAMPLER must be one of {', '.join(_SAMPLERS)}, or parentbased_ and one"
        )
    if (share := _SAMPLERS[root]) is None:
        share = _number(environ, "OTEL_TRACES_SAMPLER_ARG", 1, 1)
    return Sampling(share, follows_caller=root != name)


def streams_events(config: Config, environ: Mapping[str, str]) -> bool:
    try:
        return bool(config.audit.stream or receiver_for("logs", config, environ))
    except BadVariable:
        return False


def _get(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name, "").strip()


def _with_path(base: str, signal: Signal) -> str:
    """Vendors often give the URL for traces, so that path is taken off first."""
    url = urlsplit(base)
    return url._replace(path=f"{url.path.rstrip('/').removesuffix('/v1/traces')}/v1/{signal}").geturl()


def _number(environ: Mapping[str, str], name: str, default: float, most: float) -> float:
    try:
        number = float(_get(environ, name) or default)
    except ValueError:
        number = math.nan
    if not 0 <= number <= most:
        raise BadVariable(f"{name} is not a number from 0 {'up' if most == math.inf else f'to {most}'}")
    return number


def _headers(variable: str, text: str) -> dict[str, str]:
    pairs = [
        [unquote(part).strip() for part in item.split("=", 1)] for item in text.split(",") if item.strip()
    ]
    if not pairs:
        return {}
    try:
        checked = TypeAdapter(list[tuple[values.HeaderName, values.HeaderValue]]).validate_python(pairs)
    except ValueError:
        raise BadVariable(f"{variable} is not a list of headers like name=value,name=value") from None
    return {name.lower(): value.get_secret_value() for name, value in checked}

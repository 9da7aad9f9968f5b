"""The tools of every REST upstream in a config. The compilers are imported only when there is one."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from gateway.catalog.tool import Tool
from gateway.config.load import POLICY_VARIABLE, LoadedConfig, Locate, build_config, read_source
from gateway.config.model import Api, Config, Server
from gateway.config.partial import with_placeholders
from gateway.errors import ConfigError, Problem


@dataclass(frozen=True)
class RestApi:
    """A compiled REST upstream: where its requests go, and its tools in order of name."""

    base_url: str = field(repr=False)  # it may hold a token
    tools: list[Tool]
    referenced_files: Mapping[Path, bytes | None] = field(default_factory=dict)  # each with its digest

    def references_are_unchanged(self) -> bool:
        """Blocks. A file that could not be read counts as changed."""
        return all(digest and digest == _digest(path) for path, digest in self.referenced_files.items())


class _CacheEntry(NamedTuple):
    settings: Api
    digest: bytes
    compiled: RestApi


class RestCompiler:
    """Compiles a config's REST upstreams, and caches each API so that a reload parses only what changed."""

    def __init__(self) -> None:
        self._cache: dict[str, _CacheEntry] = {}

    def compile(self, loaded: LoadedConfig) -> dict[str, RestApi]:
        """Every enabled API and `rest_bridge` server. Blocks; raises ConfigError with every problem."""
        compiled: dict[str, RestApi] = {}
        problems: list[Problem] = []
        for name, settings in loaded.config.upstreams.items():
            try:
                if api := self._cached(name, settings, loaded.locate):
                    compiled[name] = api
            except ConfigError as error:
                problems += error.problems
        if problems:
            raise ConfigError(problems)
        for name in self._cache.keys() - compiled.keys():
            self._cache.pop(name, None)
        return compiled

    def _cached(self, name: str, settings: Server | Api, locate: Locate) -> RestApi | None:
        if not (isinstance(settings, Api) and settings.enabled):
            return compile_upstream(name, settings, locate)
        digest, cached = _digest(settings.document), self._cache.get(name)
        if (
            cached
            and (cached.settings, cached.digest) == (settings, digest)
            and cached.compiled.references_are_unchanged()
        ):
            return cached.compiled
        compiled = compile_upstream(name, settings, locate)
        if (
            compiled and digest and digest == _digest(settings.document)
        ):  # else the file changed while it was read
            self._cache[name] = _CacheEntry(settings, digest, compiled)
        return compiled


def compile_rest(loaded: LoadedConfig) -> dict[str, RestApi]:
    """`RestCompiler.compile`, for a caller that compiles only once."""
    return RestCompiler().compile(loaded)


def compile_upstream(name: str, settings: Server | Api, locate: Locate) -> RestApi | None:
    """None for an MCP server or a disabled upstream. Blocks; raises ConfigError."""
    if not settings.enabled:
        return None
    if isinstance(settings, Api):
        from gateway.rest.openapi.build_tools import build_tools

        url, tools, files = build_tools(name, settings, locate)
    elif settings.connection_type == "rest_bridge":
        from gateway.rest.bridge_spec import compile_spec

        assert settings.endpoint is not None
        files = {}
        url, tools = settings.endpoint.get_secret_value(), compile_spec(name, settings.extra_config, locate)
    else:
        return None
    return RestApi(url, sorted(tools, key=lambda tool: tool.name), files)


def rest_problems(path: Path, environ: Mapping[str, str]) -> list[Problem]:
    """For a config that failed to load: what is wrong in the documents and specs of its upstreams."""
    problems: list[Problem] = []
    for loaded in _valid_upstreams(path, environ):
        try:
            compile_rest(loaded)
        except ConfigError as error:
            problems += error.problems
    return problems


def _valid_upstreams(
    path: Path, environ: Mapping[str, str], *, is_policy: bool = False
) -> Iterator[LoadedConfig]:
    """Each valid upstream as a config of its own. Errors are skipped: the full load reported them."""
    try:
        source, document = read_source(path)
    except ConfigError:
        return
    folder = path.absolute().parent
    for section in ("apis",) if is_policy else ("servers", "apis"):
        objects = document.get(section)
        for name, written in objects.items() if isinstance(objects, dict) else ():
            with suppress(ConfigError):
                config, files = _build_upstream(section, name, written, folder, environ)
                yield LoadedConfig(config, path, document, files, source.problem)
    if is_policy:
        return
    if document.get("openapi_config") is not None:
        with suppress(ConfigError):
            config, _ = build_config({"openapi_config": document["openapi_config"]}, folder, environ)
            assert config.openapi_config is not None
            yield from _valid_upstreams(config.openapi_config, environ, is_policy=True)
    elif named := environ.get(POLICY_VARIABLE, "").strip():
        yield from _valid_upstreams(Path(named).expanduser().absolute(), environ, is_policy=True)


def _build_upstream(
    section: str, name: str, written: Any, folder: Path, environ: Mapping[str, str]
) -> tuple[Config, tuple[Path, ...]]:
    """An upstream with placeholders for its unset variables, and without its faulty operations."""
    written = with_placeholders({section: {name: written}}, environ, folder)[0][section][name]
    if section == "apis" and isinstance(written, dict) and isinstance(written.get("operations"), dict):
        valid = {}
        for operation, policy in written["operations"].items():
            with suppress(ConfigError):
                build_config(
                    {section: {name: written | {"operations": {operation: policy}}}}, folder, environ
                )
                valid[operation] = policy
        written = written | {"operations": valid}
    return build_config({section: {name: written}}, folder, environ)


def _digest(path: Path) -> bytes | None:
    from gateway.rest.openapi.referenced_files import file_digest

    return file_digest(path)

"""From a config file to a `Config`, or to every problem in it at once."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, get_origin

from pydantic import SecretStr, TypeAdapter, ValidationError

from gateway.config import secret_files
from gateway.config.database_url import State
from gateway.config.document import Document, describe_location, read_document
from gateway.config.error_messages import FieldError, translate_errors
from gateway.config.introspect import fields_of, is_optional, map_leaves
from gateway.config.model import MIB, Config
from gateway.config.secret_files import SecretFiles
from gateway.config.values import Invalid, ValidationContext, key_digest, parse_datetime
from gateway.config.yaml_reader import Location
from gateway.errors import ConfigError, Problem

MAX_CONFIG_BYTES = 4 * MIB
POLICY_VARIABLE = "QWEN_AUDIO_FRONTEND_OPENAPI_CONFIG"

_NAME = rf"[A-Za-z_][A-Za-z0-9_]*|{secret_files.PREFIX}{secret_files.PATH_PATTERN}"
_REFERENCE = re.compile(rf"(?P<literal>\$\$\{{)|\$\{{(?:(?P<name>{_NAME})\}})?")
_UNKNOWN = object()  # stands for a value that could not be expanded; no field accepts it

Locate = Callable[[Location, str, str], Problem]
# Given the state, the key groups that were made in the console. A file's keys may use them.
ConsoleGroups = Callable[[State], Collection[str]]


def _no_groups(state: State) -> Collection[str]:
    return ()


def _without_line(location: Location, message: str, fix: str) -> Problem:
    return Problem(message, field=describe_location(location), fix=fix)


@dataclass(frozen=True)
class LoadedConfig:
    """A validated config, with the document and the files that it came from."""

    config: Config
    path: Path | None
    # The plain mapping, `${VAR}` unexpanded. Secrets typed into the file are in it in clear.
    document: dict[str, Any] = field(repr=False)
    files: tuple[Path, ...]
    # Builds a Problem with the file and line of a field, for errors that are found after loading.
    locate: Locate = field(default=_without_line, repr=False, compare=False)
    policy: "LoadedConfig | None" = None
    source: Document | None = field(default=None, repr=False, compare=False)  # None unless read from a file

    def written(self, section: str, name: str) -> tuple[dict[str, Any], Path | None] | None:
        """An object as it was written, and the file that holds it."""
        if name in self.document.get(section, {}):
            return self.document[section][name], self.path
        return self.policy.written(section, name) if self.policy else None

    @property
    def watched_path(self) -> Path:
        """The file, or where one would be looked for if the gateway started without."""
        state = self.config.state
        return self.path or (state.parent if isinstance(state, Path) else Path.cwd()) / "gateway.yaml"


@dataclass(frozen=True)
class KeySummary:
    """An access key of the config file, as far as it is known without its variables."""

    group: str
    digest: str | None  # None when the secret's variable is unset
    enabled: bool
    expires_at: datetime | None


@dataclass(frozen=True)
class ConfigSummary:
    """The parts of the config that commands need to work on the database."""

    state: State
    groups: frozenset[str]
    keys: dict[str, KeySummary]
    sets_admin_token: bool = False
    servers: frozenset[str] | None = None  # None if the file could not be read


def load_config(
    path: Path, environ: Mapping[str, str], console_groups: ConsoleGroups = _no_groups
) -> LoadedConfig:
    """Raises ConfigError with every problem in the file, and in the policy file that it names."""
    source, document = read_source(path)
    path = path.absolute()
    problems = source.duplicates()
    with_groups = _with_console_groups(document, path.parent, environ, console_groups)
    try:
        config, files = build_config(with_groups, path.parent, environ, source.problem)
    except ConfigError as error:
        problems += error.problems
    problems = list(_sorted_error(problems).problems)
    try:
        policy = _load_policy(document, path.parent, environ)
    except ConfigError as error:
        problems += error.problems
    if problems:
        raise ConfigError(problems)
    own_groups = {name: config.key_groups[name] for name in document.get("key_groups", {})}
    config = config.model_copy(update={"key_groups": own_groups})
    loaded = LoadedConfig(config, path, document, (path, *files), source.problem, source=source)
    return with_policy(loaded, policy)


def _with_console_groups(
    document: dict[str, Any], folder: Path, environ: Mapping[str, str], console_groups: ConsoleGroups
) -> dict[str, Any]:
    """Adds an empty placeholder for each console group. The database is opened only if one may be needed."""
    groups, keys = document.get("key_groups", {}), document.get("access_keys", {})
    if not (isinstance(groups, dict) and isinstance(keys, dict)):
        return document
    used = (str(key.get("group")) for key in keys.values() if isinstance(key, dict))
    if not {"jwt", "sign_in"} & document.keys() and all(group in groups for group in used):
        return document
    try:
        state = build_config({k: v for k, v in document.items() if k == "state"}, folder, environ)[0].state
    except ConfigError:
        return document  # reported with the rest
    return document | {"key_groups": {name: {} for name in console_groups(state)} | groups}


def empty_config(folder: Path, environ: Mapping[str, str] | None = None) -> LoadedConfig:
    """The config when there is no file. With `environ`, it has the APIs of a policy file named there."""
    empty = LoadedConfig(build_config({}, folder.absolute(), {})[0], None, {}, ())
    return with_policy(empty, _load_policy({}, folder, environ or {}))


def _load_policy(main: Mapping[str, Any], folder: Path, environ: Mapping[str, str]) -> LoadedConfig | None:
    """Loads the policy file, which holds further `apis`. The main document names it, or else a variable does."""
    if main.get("openapi_config") is not None:
        try:
            path = build_config({"openapi_config": main["openapi_config"]}, folder, environ)[0].openapi_config
        except ConfigError:
            return None  # reported with the main file
        assert path is not None
    elif named := environ.get(POLICY_VARIABLE, "").strip():
        path = Path(named).expanduser().absolute()
    else:
        return None
    source, document = read_source(path)
    problems = source.duplicates()
    for key in document.keys() - {"version", "apis"}:
        del document[key]
        problems.append(source.problem((key,), "unknown key", "a policy file holds only version and apis"))
    for section in ("servers", "apis"):
        if isinstance(main.get(section), dict) and isinstance(document.get("apis"), dict):
            for name in document["apis"].keys() & main[section].keys():
                message = f"the config file has the same name under {section}"
                problems.append(source.problem(("apis", name), message, "rename one of them"))
    try:
        config, files = build_config(document, path.parent, environ, source.problem)
    except ConfigError as error:
        problems += error.problems
    if problems:
        raise _sorted_error(problems)
    return LoadedConfig(config, path, document, (path, *files), source.problem, source=source)


def with_policy(main: LoadedConfig, policy: LoadedConfig | None) -> LoadedConfig:
    if policy is None:
        return main

    def locate(location: Location, message: str, fix: str) -> Problem:
        in_policy = len(location) > 1 and location[0] == "apis" and location[1] in policy.config.apis
        return (policy if in_policy else main).locate(location, message, fix)

    config = main.config.model_copy(update={"apis": main.config.apis | policy.config.apis})
    files = tuple(dict.fromkeys(main.files + policy.files))
    return replace(main, config=config, files=files, locate=locate, policy=policy)


def build_config(
    document: Mapping[str, Any],
    folder: Path,
    environ: Mapping[str, str],
    locate: Locate = _without_line,
    *,
    files_must_exist: bool = True,
    beside: Config | None = None,
) -> tuple[Config, tuple[Path, ...]]:
    """Expands and validates a plain document. Gives the config and the files it names, or ConfigError.

    It reads whatever file a `${file:PATH}` names, so a document from the console must be checked for those first.
    Its key groups may name the detectors and checks of `beside`.
    """
    context, secrets = ValidationContext(folder, files_must_exist), SecretFiles(folder)
    expanded, unset, malformed = _expand(document, environ, secrets)
    if beside:
        expanded |= {"detectors": beside.detectors, "checks": beside.checks}
    config, errors = _validate(expanded, context, secrets)
    if config is None:
        raise _sorted_error([locate(*found) for found in (*unset, *malformed, *errors)])
    return config, tuple(dict.fromkeys((*context.files, *secrets.paths)))


def load_summary(
    path: Path, environ: Mapping[str, str], console_groups: ConsoleGroups = _no_groups
) -> ConfigSummary:
    """As strict as `load_config`, except that only `state` needs its variables, and no named file need exist."""
    source, document = read_source(path)
    context = ValidationContext(path.absolute().parent, files_must_exist=False)
    document = _with_console_groups(document, context.folder, environ, console_groups)
    secrets = SecretFiles(context.folder)
    expanded, unset, errors = _expand(document, environ, secrets)
    errors += [found for found in unset if found.location == ("state",)]
    errors += _validate(expanded, context, secrets)[1]
    if errors or source.has_duplicates:
        raise _sorted_error([*source.duplicates(), *(source.problem(*found) for found in errors)])
    state = {"state": expanded["state"]} if "state" in expanded else {}
    return ConfigSummary(
        state=Config.model_validate(state, context=context).state,
        groups=frozenset(_known(expanded.get("key_groups", {}))),
        keys={
            name: _summarize_key(_known(key), document["access_keys"][name]["group"])
            for name, key in _known(expanded.get("access_keys", {})).items()
        },
        sets_admin_token=document.get("admin_token") is not None,
        servers=frozenset(_known(expanded.get("servers", {}))),
    )


def guess_state(path: Path, environ: Mapping[str, str]) -> State | None:
    """The database that an invalid file names, or the default one if the file cannot be parsed at all."""
    try:
        document = read_source(path)[1]
    except ConfigError:
        document = {}
    try:
        named = {name: value for name, value in document.items() if name == "state"}
        return build_config(named, path.absolute().parent, environ)[0].state if path.exists() else None
    except ConfigError:
        return None


def load_proxy(path: Path, environ: Mapping[str, str]) -> SecretStr | None:
    """The top-level `proxy` alone, if there is a file. Its other fields need not be valid yet."""
    if not path.exists():
        return None
    source, document = read_source(path)
    return build_config({"proxy": document.get("proxy")}, path.parent, environ, source.problem)[0].proxy


def variables_in(text: str) -> list[str]:
    """What a text refers to: `NAME` for a variable, and `file:PATH` for a file."""
    return [match["name"] for match in _REFERENCE.finditer(text) if match["name"]]


def _known(mapping: Any) -> dict[str, Any]:
    return {} if mapping is _UNKNOWN else {k: v for k, v in mapping.items() if v not in (_UNKNOWN, None)}


def _summarize_key(key: dict[str, Any], group_as_written: str) -> KeySummary:
    digest = key_digest(key["key"].strip()) if "key" in key else key.get("key_sha256", "").strip().lower()
    return KeySummary(
        group=key.get("group", group_as_written),
        digest=digest or None,
        enabled=TypeAdapter(bool).validate_python(key.get("enabled", True)),
        expires_at=parse_datetime(key["expires_at"]) if "expires_at" in key else None,
    )


def _sorted_error(problems: list[Problem]) -> ConfigError:
    return ConfigError(sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0))


def read_source(path: Path) -> tuple[Document, dict[str, Any]]:
    source = read_document(path, max_bytes=MAX_CONFIG_BYTES, defer_duplicates=True)
    if not isinstance(source.value, dict):
        # An empty file is more often a save in progress than a wish to serve nothing.
        message = "the file is empty" if source.value is None else "the file must hold `name: value` lines"
        raise ConfigError([Problem(message, source.file, 1, fix="start it with `version: 1`")])
    return source, map_leaves(source.value, _coerce_scalar)


def _coerce_scalar(value: Any, kind: Any, location: Location) -> Any:
    """Reads a scalar by its field: `X-Version: 1.10` is text, and `servers:` with no entries is empty."""
    if value is None and not is_optional(location):
        if get_origin(kind) is tuple:
            return []
        return {} if get_origin(kind) is dict or fields_of(kind) else None
    if (kind in (str, SecretStr, Path) or location == ("state",)) and isinstance(value, int | float):
        return getattr(value, "written", str(value).lower())
    return value


def _expand(
    document: Mapping[str, Any], environ: Mapping[str, str], secrets: SecretFiles
) -> tuple[Any, list[FieldError], list[FieldError]]:
    """The document with its references filled in, those that have no value, and the malformed ones."""
    unset: list[FieldError] = []
    malformed: list[FieldError] = []

    def expand(value: Any, kind: Any, location: Location) -> Any:
        def fill(match: re.Match[str]) -> str:
            name = match["name"]
            if match["literal"]:
                return "${"
            if name is None:
                fix = "write ${NAME}, which takes no default, or ${file:PATH}, or $${ for a literal ${"
                malformed.append(FieldError(location, "has a ${ that starts no variable reference", fix))
            elif name.startswith(secret_files.PREFIX):
                try:
                    return secrets.read(name.removeprefix(secret_files.PREFIX))
                except Invalid as error:
                    unset.append(FieldError(location, str(error), error.fix))
            elif name not in environ:
                fix = f"set {name} in the gateway's environment"
                unset.append(FieldError(location, f"the environment variable {name} is not set", fix))
            else:
                return environ[name]
            return ""

        if not isinstance(value, str):
            return value
        errors_before = len(unset) + len(malformed)
        text = _REFERENCE.sub(fill, value)
        if re.search(r"[\ud800-\udfff]", text):
            malformed.append(
                FieldError(location, "is not valid Unicode text", "check its escapes and variables")
            )
        return text if len(unset) + len(malformed) == errors_before else _UNKNOWN

    return map_leaves(dict(document), expand), unset, malformed


def _validate(
    expanded: Any, context: ValidationContext, secrets: SecretFiles
) -> tuple[Config | None, list[FieldError]]:
    """The config, or the errors other than those of values that could not be expanded."""
    unknown: set[Location] = set()
    map_leaves(expanded, lambda value, _, location: unknown.add(location) if value is _UNKNOWN else None)
    try:
        config = Config.model_validate(expanded, context=context)
    except ValidationError as error:
        return None, [
            FieldError(location, secrets.redact(message), secrets.redact(fix))
            for location, message, fix in translate_errors(error)
            if location not in unknown
        ]
    return (None if unknown else config), []

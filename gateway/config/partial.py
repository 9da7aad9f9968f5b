"""Reads what a config says about access, from a shell that may lack its secrets."""

from collections.abc import Collection, Mapping
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import SecretStr

from gateway.config import load, secret_files
from gateway.config.introspect import is_url, map_leaves
from gateway.config.load import LoadedConfig
from gateway.config.model import Config
from gateway.config.values import key_digest
from gateway.config.yaml_reader import Location
from gateway.errors import ConfigError

UNSET_URL = "https://unset.invalid"
_SECTIONS = {"version", "servers", "apis", "openapi_config", "key_groups", "access_keys", "approvals"}
_SECTIONS |= {"detectors", "checks"}
# Access decisions depend on these, so an unset variable in one of them stays an error.
_DECIDING_FIELDS = {"enabled", "tags", "tools", "pin_tools", "transport", "connection_type", "extra_config"}
_DECIDING_FIELDS |= {"document", "operations", "approver", "approvers", "allow", "allow_insecure_http"}


class PartialConfig(NamedTuple):
    """A config that was loaded with placeholders for the variables that are unset."""

    loaded: LoadedConfig
    incomplete: set[Location]  # the upstreams and keys that hold placeholders, as (section, name)


def load_without_secrets(path: Path, environ: Mapping[str, str], also: Collection[str] = ()) -> PartialConfig:
    """`also` names further sections to keep. A group that the file only refers to is left undefined."""
    source, written = load.read_source(path)
    if source.has_duplicates:
        raise ConfigError(source.duplicates())
    # A misspelt section is kept, so that it is refused.
    unwanted = Config.model_fields.keys() - _SECTIONS - set(also)
    document = {name: value for name, value in written.items() if name not in unwanted}
    if isinstance(document.get("approvals"), dict):
        document["approvals"] = {k: v for k, v in document["approvals"].items() if k == "fallback"}
    if isinstance(limits := written.get("limits"), dict) and "label_secs" in limits:
        document.setdefault("limits", {"label_secs": limits["label_secs"]})
    document, incomplete = with_placeholders(document, environ, path.absolute().parent)
    own_groups = document.get("key_groups", {})
    if isinstance(own_groups, dict):
        referred: dict[str, Any] = {name: {} for name in _groups_referred_to(document)}
        document["key_groups"] = referred | own_groups
    path = path.absolute()
    config, _ = load.build_config(document, path.parent, environ, source.problem, files_must_exist=False)
    config = config.model_copy(update={"key_groups": {name: config.key_groups[name] for name in own_groups}})
    loaded = LoadedConfig(config, path, written, (), source.problem)
    named = config.openapi_config or environ.get(load.POLICY_VARIABLE, "").strip()
    if not named:
        return PartialConfig(loaded, incomplete)
    policy = load_without_secrets(Path(named).expanduser(), {**environ, load.POLICY_VARIABLE: ""}, ())
    return PartialConfig(load.with_policy(loaded, policy.loaded), incomplete | policy.incomplete)


def _groups_referred_to(document: dict[str, Any]) -> list[str]:
    found: list[str] = []

    def note(value: Any, kind: Any, at: Location) -> None:
        if (at[0], at[2:]) == ("access_keys", ("group",)) or at[:2] in (
            ("jwt", "groups"),
            ("sign_in", "groups"),
        ):
            found.append(str(value))

    map_leaves(document, note)
    return [name for name in found if not load.variables_in(name)]


def with_placeholders(
    document: dict[str, Any], environ: Mapping[str, str], folder: Path | None = None
) -> tuple[dict[str, Any], set[Location]]:
    """A copy with placeholders for unset variables, and the objects that got one. Never connect to those.

    A `${file:PATH}` counts as set if it can be read from `folder`.
    """
    files = secret_files.SecretFiles(folder) if folder else None
    incomplete: set[Location] = set()
    dropped: set[Location] = set()

    def is_set(name: str) -> bool:
        if name.startswith(secret_files.PREFIX):
            return files is not None and files.can_read(name.removeprefix(secret_files.PREFIX))
        return name in environ

    def replace(value: Any, kind: Any, at: Location) -> Any:
        if not isinstance(value, str) or all(map(is_set, load.variables_in(value))):
            return value
        incomplete.add(at[:2])
        if is_url(at) or at in (("public_url",), ("sign_in", "issuer")):
            return UNSET_URL
        if kind is SecretStr or at[2:] in (("key_sha256",), ("command",)):
            return key_digest(f"{at} {value}")
        if at[0] in ("servers", "apis") and len(at) > 2 and at[2] not in _DECIDING_FIELDS:
            dropped.add(at[:3])
        if at[0] == "checks" and at[2:] in (("ca_file",), ("timeout_secs",)):
            dropped.add(at)
        if at == ("sign_in", "client_id"):
            return "unset"
        if at[0] == "sign_in" and at[1:2] in (("scopes",), ("ca_file",), ("access_token_secs",)):
            dropped.add(at[:2])
        return value

    changed = map_leaves(document, replace)
    for *parents, field in dropped:
        del reduce(getitem, parents, changed)[field]
    return changed, incomplete

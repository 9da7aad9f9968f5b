"""Merges the config file with the objects made in the console. Everything here blocks."""

import filecmp
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, SecretStr

from gateway.config import secret_files
from gateway.config.introspect import type_at
from gateway.config.load import LoadedConfig, build_config, variables_in
from gateway.config.model import Api, Config, KeyGroup, Server
from gateway.config.patch import ObjectKey as ObjectKey
from gateway.config.patch import Written, map_object, normalized, problem_at
from gateway.config.revision import shared_part
from gateway.config.yaml_reader import Location
from gateway.errors import ConfigError, Problem
from gateway.protocol.jsonrpc import Json
from gateway.reload import uploads
from gateway.rest.compile import RestApi, RestCompiler, compile_upstream
from gateway.store import revisions
from gateway.store.db import Connection, Database
from gateway.store.encryption import Sealer

SECTIONS = ("servers", "apis", "key_groups")
UNREADABLE = Problem(
    "is not a readable OpenAPI document",
    field="document",
    fix="upload it, or run `openapi inspect` on the host, to see why",
)

_HOST_ONLY_FIELDS = ("command", "args", "env", "cwd")
_HOST_ONLY = "a program can be run only from the config file"


@dataclass(frozen=True)
class ConsoleObject:
    """A server, API or key group that was made in the console.

    One whose variable or file has gone missing stays stored, but has problems and no settings.
    """

    written: Written = field(repr=False)
    settings: BaseModel | None = None
    rest: RestApi | None = None
    files: Mapping[Path, object] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()

    @property
    def problem_summary(self) -> str:
        return "; ".join(str(replace(problem, fix="")) for problem in self.problems)


@dataclass(frozen=True)
class MergedConfig:
    """The config that is served: the file's objects and the console's."""

    file: LoadedConfig
    file_rest: Mapping[str, RestApi]
    console: Mapping[ObjectKey, ConsoleObject]

    @cached_property
    def config(self) -> Config:
        sections = {section: dict(getattr(self.file.config, section)) for section in SECTIONS}
        for (section, name), obj in self.console.items():
            if obj.settings is not None:
                sections[section][name] = obj.settings
            elif section == "key_groups":
                sections[section][name] = KeyGroup()  # its keys stay, with no tools
        return self.file.config.model_copy(update=sections)

    @cached_property
    def rest(self) -> dict[str, RestApi]:
        return {**self.file_rest, **{name: obj.rest for (_, name), obj in self.console.items() if obj.rest}}

    @cached_property
    def console_document(self) -> Json:
        document: Json = {}
        for (section, name), obj in sorted(self.console.items()):
            document.setdefault(section, {})[name] = obj.written
        return document

    @property
    def content(self) -> Json:
        """What a revision holds."""
        return {**shared_part(self.file), "console": self.console_document}

    @property
    def files(self) -> tuple[Path, ...]:
        named = (path for obj in self.console.values() for path in obj.files)
        referenced = (path for api in self.rest.values() for path in api.referenced_files)
        return tuple({self.file.watched_path, *self.file.files, *named, *referenced})


def stored_console(db: Connection, sealer: Sealer) -> Json:
    document: Json = (revisions.latest(db, sealer)[1] or {}).get("console", {})
    return document


def name_clashes(key: ObjectKey) -> list[ObjectKey]:
    """The keys that an object's name must be unique among. Servers and APIs have one namespace."""
    return [key] if key[0] == "key_groups" else [("servers", key[1]), ("apis", key[1])]


def group_uses(config: Config) -> Iterator[tuple[Location, str]]:
    """Each reference to a key group: its location in the file, and the name."""
    yield from ((("access_keys", name, "group"), key.group) for name, key in config.access_keys.items())
    for section, settings in (("sign_in", config.sign_in), ("jwt", config.jwt)):
        if settings:
            yield from (((section, "groups", who), group) for who, group in settings.groups.items())


class ConfigMerger:
    """Validates and compiles the console's objects, and merges them with the file."""

    def __init__(self, environ: Mapping[str, str], database: Database, sealer: Sealer) -> None:
        self.uploads = uploads.Uploads(database, sealer)
        self._environ = environ
        self._rest = RestCompiler()

    def merge(self, file: LoadedConfig, stored: Json, old: MergedConfig | None = None) -> MergedConfig:
        """Raises ConfigError for problems in the file. A broken console object only records its own."""
        rest, console, problems = self._rest.compile(file), {}, []
        for key in [(section, name) for section, objects in stored.items() for name in objects]:
            obj = self.build(file, key, stored[key[0]][key[1]], old.console.get(key) if old else None)
            clash = next((clash for clash in name_clashes(key) if file.written(*clash)), None)
            if clash is None:
                console[key] = obj
            elif clash != key or not _equals_file_object(file, key, obj):
                fix = "rename it, delete the console's, or make the two equal so that the file takes it over"
                problems.append(
                    file.locate(clash, "a different one of this name was made in the console", fix)
                )
        merged = MergedConfig(file, rest, console)
        for location, group in group_uses(file.config):
            if group not in merged.config.key_groups:
                problems.append(file.locate(location, f"there is no key group {group!r}", "define it"))
        if problems:
            raise ConfigError(problems)
        return merged

    def with_object(self, merged: MergedConfig, key: ObjectKey, written: Written | None) -> MergedConfig:
        console = {other: obj for other, obj in merged.console.items() if other != key}
        if written is not None:
            console[key] = self.build_or_raise(merged.file, key, written, merged.console.get(key))
        return MergedConfig(merged.file, merged.file_rest, console)

    def build_or_raise(
        self, file: LoadedConfig, key: ObjectKey, written: Written, old: ConsoleObject | None = None
    ) -> ConsoleObject:
        obj = self.build(file, key, written, old)
        if obj.problems:
            raise ConfigError(obj.problems)
        return obj

    def build(
        self, file: LoadedConfig, key: ObjectKey, written: Written, old: ConsoleObject | None
    ) -> ConsoleObject:
        environ = {
            name: self._environ[name] for name in file.config.console_variables if name in self._environ
        }
        settings, files = None, dict[Path, object]()
        try:
            settings = self._settings(file, key, written, environ, files)
            is_same = old and not old.problems and (old.settings, old.files) == (settings, files)
            if old and is_same and (old.rest is None or old.rest.references_are_unchanged()):
                return replace(old, written=written)
            return ConsoleObject(written, settings, _compile(key, settings), files)
        except ConfigError as error:
            problems = tuple(_redact_variables(environ, problem) for problem in error.problems)
        if old and old.settings is not None and (settings == old.settings):  # keep the last good document
            return replace(old, files=files, problems=problems)
        return ConsoleObject(written, files=files, problems=problems)

    def _settings(
        self,
        file: LoadedConfig,
        key: ObjectKey,
        written: Written,
        environ: Mapping[str, str],
        files: dict[Path, object],
    ) -> BaseModel:
        if problems := list(_forbidden_fields(key, written, file.config.console_variables)):
            raise ConfigError(problems)
        folder, upload = file.watched_path.parent, None
        if key[0] == "apis" and is_uploaded(written):
            if (upload := self.uploads.path_of(written["document"])) is None:
                raise ConfigError(
                    [Problem("there is no such upload", field="document", fix="upload it again")]
                )
            written = written | {"document": str(upload).replace("${", "$${")}
        document = {key[0]: {key[1]: written}}
        config, _ = build_config(
            document, folder, environ, problem_at, files_must_exist=False, beside=file.config
        )
        settings: BaseModel = getattr(config, key[0])[key[1]]
        if getattr(settings, "transport", None) == "stdio":
            raise ConfigError([Problem(_HOST_ONLY, field="transport")])

        def check_path(path: Any, kind: Any, location: Location) -> None:
            if not isinstance(path, Path) or (path == upload and location[2:] == ("document",)):
                return
            # The answer is the same whether or not a file outside exists.
            if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
                problems.append(problem_at(location, "must be inside the config file's folder"))
            elif os.path.isfile(path) and os.access(path, os.R_OK):
                status = path.stat()
                files[path] = status.st_ino, status.st_size, status.st_ctime_ns
            else:
                files[path] = None
                fix = "paths are relative to the config file"
                problems.append(problem_at(location, "there is no readable file at that path", fix))

        map_object(key, settings.model_dump(warnings=False), check_path)
        if problems:
            raise ConfigError(problems)
        if files:  # read them only now that they are known to be inside the folder
            build_config(document, folder, environ, problem_at)
        return settings


def is_uploaded(written: Written) -> bool:
    return isinstance(document := written.get("document"), str) and document.startswith(uploads.PREFIX)


def _forbidden_fields(key: ObjectKey, written: Written, variables: tuple[str, ...]) -> Iterator[Problem]:
    """A problem for each setting that only the config file may have, not the console."""
    if key[0] == "servers":
        yield from (Problem(_HOST_ONLY, field=name) for name in _HOST_ONLY_FIELDS if name in written)
        if written.get("transport") == "stdio":
            yield Problem(_HOST_ONLY, field="transport")
    if key[0] == "apis" and (written.get("headers") or written.get("oauth")) and "base_url" not in written:
        sent = "headers" if written.get("headers") else "OAuth tokens"
        text = f"is required with {sent}, so that a changed document cannot send them elsewhere"
        yield Problem(text, field="base_url", fix="enter the API's address")
    used: list[tuple[Location, Any, str]] = []
    map_object(
        key, written, lambda text, kind, at: used.extend((at, kind, v) for v in variables_in(str(text)))
    )
    for location, kind, name in used:
        if name.startswith(secret_files.PREFIX):
            fix = "write the value itself, or move this to the config file"
            yield problem_at(location, "only the config file may read a file with ${file:PATH}", fix)
        elif kind is not SecretStr:  # any other field's value is shown somewhere
            text = "the console may use a variable only in an address, a header's value or a client secret"
            yield problem_at(location, text, "write the value itself, or $${ for a literal ${")
        elif name not in variables:
            fix = "list it under console_variables in the config file"
            yield problem_at(location, f"the console may not use the variable {name}", fix)


def _redact_variables(environ: Mapping[str, str], problem: Problem) -> Problem:
    """Some messages quote the refused value, which may have come from a variable."""
    message, fix = problem.message, problem.fix
    for name, value in environ.items():
        if len(value := value.strip()) >= 6:
            message, fix = message.replace(value, f"${{{name}}}"), fix.replace(value, f"${{{name}}}")
    return replace(problem, message=message, fix=fix)


def _compile(key: ObjectKey, settings: BaseModel) -> RestApi | None:
    if not isinstance(settings, Server | Api):
        return None
    try:
        return compile_upstream(key[1], settings, problem_at)
    except ConfigError as error:
        # A problem that names a file is in the OpenAPI document, and may quote it. The console must not
        # become a way to read the host's files.
        raise ConfigError(dict.fromkeys(UNREADABLE if p.file else p for p in error.problems)) from None


def _equals_file_object(file: LoadedConfig, key: ObjectKey, obj: ConsoleObject) -> bool:
    in_file, in_console = getattr(file.config, key[0])[key[1]], obj.settings
    if in_console is None:
        written = file.written(*key)
        return written is not None and normalized(written[0], type_at(key)) == obj.written
    if isinstance(in_console, Api) and filecmp.cmp(in_console.document, in_file.document, shallow=False):
        in_console = in_console.model_copy(update={"document": in_file.document})
    return bool(dict(in_console) == dict(in_file))

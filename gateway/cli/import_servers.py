"""Turns an MCP client's own list of servers into `servers` YAML that holds no secret."""

import json
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable
from itertools import count
from pathlib import Path
from typing import Any

import click

from gateway.errors import UsageError
from gateway.logs import printable

_MAX_BYTES = 8 * 1024 * 1024
_TRANSPORTS = {"stdio": "stdio", "sse": "sse", "http": "streamable_http", "streamablehttp": "streamable_http"}
_URL_FIELDS = ("url", "serverUrl", "httpUrl")

_PLACEHOLDER = re.compile(r"\$\{([^{}]+)\}")
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_]\w*)(:-.*)?", re.ASCII)
_DOTENV_NAME = re.compile(r"^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w{0,63})[ \t]*=(?!=|\s*$)", re.ASCII | re.M)

# While a value is searched for secrets, each variable in it is one private-use character.
_FIRST_MARK = 0xF0000
_MARK = re.compile("[\U000f0000-\U000ffffd]")
_UNMARKED = re.compile("[^\U000f0000-\U000ffffd]+")

_SECRET_NAME = re.compile(
    r"auth|key|token|secret|pass|pwd|cookie|cred|session|jwt|bearer|signature|dsn|webhook"
    r"|(?<![a-z])(pat|sig|pw|pin)(?![a-z])",
    re.I,
)
_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(sk[-_]|[pr]k_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|eyJ|hf_|ntn_|sbp_)\S{6}"
    r"|[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}|[A-Za-z0-9]{32}"
)
_PLAIN_SETTING = re.compile(r"|\d{1,5}(\.\d+)*|[A-Za-z]{1,12}|[a-z]{2}(-[a-z]+)+-\d|application/json")
_PLAIN_NAME = re.compile(
    r"(.*[_-])?(host|port|user(name)?|region|level|env|mode|model|version|team|lang|locale|tz|agent|accept"
    r"|type|name|path|dir|file|profile|project|timeout)",
    re.I,
)
_PATH = re.compile(r"(~|\.{0,2}|[A-Za-z]:)[/\\]")
_URL = re.compile(
    r"([A-Za-z][\w+.:-]{0,40}://)(?:([^?#]*:[^?#]*|[^/?#]*)@)?([^/?#@]*)([^?#@]*)([?#].*)?", re.S
)
_SCHEME = re.compile(r"(bearer|basic|token) +", re.I)
_NAMED_VALUE = re.compile(r"([\w.-]+)(=|: *(?!//))(.*)", re.S)

_SHELL = re.compile(r"(.*[/\\])?((ba|da|a|z|k|fi)?sh|cmd|powershell|pwsh)(\.exe)?", re.I)
_SCRIPT_OPTION = re.compile(r"-[a-z]*c|/[ck]|-command", re.I)
_SHELL_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*+"|'[^']*+'|\\.|[^\s"'\\;&|()<>])++""", re.S)
_SHELL_VARIABLE = re.compile(r"""([\w.-]+=)?"?\$\w*"?""")


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
def import_servers(file: Path) -> None:
    """Print `servers` YAML for the JSON of Claude Desktop, Cursor or VS Code.

    Secrets become ${VARIABLES}. Standard error lists them, and whatever was not carried over.
    """
    from gateway.config.yaml_writer import dump_yaml

    conversion = _Conversion(file.absolute())
    servers = conversion.servers(_entries(_read(file, conversion.notes)))
    for note in conversion.notes:
        click.echo(printable(f"note: {note}"), err=True)
    if not servers:
        raise UsageError(f"{file} has no server to import under mcpServers, servers or mcp.servers")
    click.echo(dump_yaml({"servers": servers}), nl=False)
    if variables := conversion.variables_in(servers):
        click.echo("Set these variables in the gateway's environment:", err=True)
        for name, source in variables.items():
            click.echo(printable(f"  {name}: {source}"), err=True)


def _read(file: Path, notes: list[str]) -> Any:
    def mapping(members: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        pairs = list(members)
        repeated = [key for key, times in Counter(key for key, _ in pairs).items() if times > 1]
        notes.extend(f"{key!r} is given more than once; the last one counts" for key in repeated)
        return dict(pairs)

    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise UsageError(f"{file} is larger than {_MAX_BYTES} bytes")
        text = data.decode("utf-8-sig")
        try:
            return json.loads(text, object_pairs_hook=mapping)
        except json.JSONDecodeError:
            import json5  # reads comments and trailing commas, but is far slower

            notes.clear()
            return json5.loads(text, object_pairs_hook=mapping)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{file} is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{file} is not JSON: {str(error).replace('<string>:', 'line ')}") from None


def _entries(document: Any) -> list[tuple[str, Any]]:
    """The servers of every list in the file. Claude Code keeps one for each project as well."""

    def part(value: Any, *keys: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            return {}
        return part(value.get(keys[0]), *keys[1:]) if keys else value

    places = [("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp.servers",)]
    places += [("settings", "mcp", "servers"), ("customizations", "vscode", "mcp", "servers")]
    places += [("projects", project, "mcpServers") for project in part(document, "projects")]
    return [entry for place in places for entry in part(document, *place).items()]


class _Unusable(Exception):
    """Why a server is left out. It quotes no value."""


class _Conversion:
    def __init__(self, file: Path) -> None:
        self.notes: list[str] = []
        self._file = file
        self._workspace = file.parent.parent if file.parent.name in (".vscode", ".cursor") else None
        self._sources: dict[str, str] = {}
        self._marked: list[str] = []
        self._taken = {"HOME", "PATH"}
        self._server = ""

    def servers(self, entries: list[tuple[str, Any]]) -> dict[str, Any]:
        # No variable or server that the file already names may lose its name to one made here.
        self._taken.update(re.findall(r"\$\{(?:env:)?(\w+)", json.dumps(entries)))
        given_names = {name for name, _ in entries}
        servers: dict[str, Any] = {}
        for given, entry in entries:
            plain = "".join(c for c in unicodedata.normalize("NFKD", given) if not unicodedata.combining(c))
            name = re.sub(r"[^a-z0-9_-]+", "-", plain.lower()).lstrip("_-").rstrip("-") or "server"
            self._server = _unused(name, "-", servers.keys() | (given_names - {given}))
            try:
                servers[self._server] = self._rendered(self._convert(entry))
            except _Unusable as reason:
                self.notes.append(f"{given!r} is left out: {reason}")
            else:
                if self._server != given:
                    self.notes.append(f"{given!r} is now named {self._server}")
        return servers

    def variables_in(self, servers: dict[str, Any]) -> dict[str, str]:
        used = set(re.findall(r"(?<!\$)\$\{(\w+)\}", json.dumps(servers)))
        return {name: source for name, source in self._sources.items() if name in used}

    def _convert(self, entry: Any) -> dict[str, Any]:
        if not isinstance(entry, dict):
            raise _Unusable("it is not an object")
        rest = {field: value for field, value in entry.items() if value not in (None, "", [], {})}
        kind = rest.pop("type", None) or rest.pop("transport", None) or rest.pop("transportType", None)
        transport = _TRANSPORTS.get(re.sub(r"[-_]", "", str(kind).lower()))
        if kind and not transport:
            raise _Unusable("its type is not stdio, http or sse")
        is_program = transport == "stdio" if transport else "command" in rest
        server = self._program(rest) if is_program else self._remote(rest, transport)
        if "description" in rest:
            server["description"] = _text(rest.pop("description"), "description")
        switches = str(rest.pop("disabled", False)).lower(), str(rest.pop("enabled", True)).lower()
        if switches != ("false", "true"):
            server["enabled"] = False
        if hidden := _take(rest, "disabledTools", list):
            server["tools"] = {_text(tool, "disabledTools"): {"enabled": False} for tool in hidden}
        self.notes.extend(f"{self._server}: {field} is not carried over" for field in rest)
        return server

    def _program(self, rest: dict[str, Any]) -> dict[str, Any]:
        if "command" not in rest:
            raise _Unusable("it has no command")
        command = _text(rest.pop("command"), "command").strip()
        words = [command, *(_text(word, "args") for word in _take(rest, "args", list))]
        if re.match(r"[\w.-]+\s", command):  # Cursor takes a whole command line
            try:
                words[:1] = shlex.split(command.replace("\\", "\\\\"))
            except ValueError:
                raise _Unusable("its command has an unclosed quote") from None
        command, *arguments = self._arguments([self._expand(word) for word in words])
        env = self._env_file(rest.pop("envFile")) if "envFile" in rest else {}
        for name, value in _take(rest, "env", dict).items():
            if not re.fullmatch(r"[^=\s\0]+", name):
                raise _Unusable("its env has a name that no variable can have")
            if value is not None:
                env[name] = self._setting(name, self._expand(_text(value, "env")), f"env.{name}")
        cwd = self._expand(_text(rest.pop("cwd", ""), "cwd"))
        if self._file.parent.name == ".vscode" and not re.match(rf"[/~]|\w:|{_MARK.pattern}", cwd):
            cwd = str(self._file.parent.parent / cwd)  # where VS Code starts a workspace's servers
        fields = {"transport": "stdio", "command": command, "args": arguments, "env": env, "cwd": cwd}
        return {field: value for field, value in fields.items() if value}

    def _env_file(self, given: Any) -> dict[str, str]:
        path = self._file.parent if self._workspace is None else self._workspace
        path /= self._expand(_text(given, "envFile"))
        try:
            names = _DOTENV_NAME.findall(path.read_text("utf-8-sig")) if path.is_file() else []
        except (OSError, ValueError):
            names = []
        if not names:
            self.notes.append(f"{self._server}: envFile {given} gave no variables; add them under env")
        return {name: self._new_variable(name, f"{name} in {given}") for name in dict.fromkeys(names)}

    def _remote(self, rest: dict[str, Any], transport: str | None) -> dict[str, Any]:
        from pydantic import SecretStr, TypeAdapter

        from gateway.config import values

        field = next((field for field in _URL_FIELDS if field in rest), None)
        if field is None:
            raise _Unusable("it has no url" if transport else "it has neither a command nor a url")
        url = self._expand(_text(rest.pop(field), field).strip())
        server: dict[str, Any] = {"endpoint": self._url(url, field)}
        try:
            if not _MARK.match(url):
                sample = re.sub(f":{_MARK.pattern}", ":1", url)
                values.check_endpoint(SecretStr(_MARK.sub("x", sample)))
        except ValueError as error:
            raise _Unusable(f"its {field} {error}") from None
        if transport == "sse" or (transport is None and re.match(r"[^?#]*/sse/?($|[?#])", url)):
            server["transport"] = "sse"
        headers = {name.lower(): (name, value) for name, value in _take(rest, "headers", dict).items()}
        for name, given in headers.values():
            value = self._expand(_text("" if given is None else given, "headers").strip())
            kind = values.Authorization if name.lower() == "authorization" else values.HeaderValue
            try:
                TypeAdapter(values.HeaderName).validate_python(name)
                TypeAdapter(kind).validate_python(_MARK.sub("x", value))
            except ValueError:
                shown = re.split(r"[:\s]", name)[0]
                self.notes.append(f"{self._server}: the header {shown} cannot be sent, and is left out")
                continue
            value = self._setting(name, value, f"the header {name}")
            if name.lower() == "authorization":
                server["auth_header"] = value
            else:
                server.setdefault("extra_headers", {})[name] = value
        return server

    def _expand(self, text: str) -> str:
        """Replaces the client's placeholders by their values, or else by variables."""

        def replace(match: re.Match[str]) -> str:
            name = match[1]
            if name in ("/", "pathSeparator"):
                return "/"
            if name == "userHome":
                return self._mark("HOME", "the home folder")
            if name in ("workspaceFolder", "workspaceRoot", "workspaceFolderBasename"):
                if self._workspace:
                    return self._workspace.name if name.endswith("Basename") else str(self._workspace)
            elif variable := _VARIABLE.fullmatch(name):
                if variable[2]:
                    self.notes.append(f"{self._server}: the default of {variable[1]} is not carried over")
                return self._mark(variable[1], "as for the client")
            source = f"what the client puts for {match[0]}"
            known = next((variable for variable, its in self._sources.items() if its == source), None)
            return self._mark(known or self._free_name(name.removeprefix("input:")), source)

        return _PLACEHOLDER.sub(replace, text)

    def _setting(self, name: str, value: str, place: str) -> str:
        """A named value is a secret unless it plainly is none."""
        if _SECRET_NAME.search(name):
            return self._secret(name, value, place)
        if _URL.fullmatch(value):
            return self._url(value, place)
        looks_plain = _PLAIN_SETTING.fullmatch(value) or _PATH.match(value) or _PLAIN_NAME.fullmatch(name)
        return value if looks_plain and not _holds_secret(value) else self._secret(name, value, place)

    def _arguments(self, words: list[str]) -> list[str]:
        """An argument is no secret unless it, or the option before it, looks like one."""
        converted, in_shell = [], False
        for number, (before, word) in enumerate(zip(["", *words], words, strict=False)):
            if in_shell and _SCRIPT_OPTION.fullmatch(before):
                converted.append(self._script(word, f"argument {number}"))
            else:
                converted.append(self._argument(word, _option(before), f"argument {number}"))
            in_shell = in_shell or bool(_SHELL.fullmatch(word))
        return converted

    def _script(self, script: str, place: str) -> str:
        """Each word of a shell's command line is judged as an argument. Spacing and quotes stay."""
        if re.search("[\"']", _SHELL_WORD.sub("", script)):  # an unclosed quote hides where words end
            return self._secret("script", script, place) if _holds_secret(script) else script
        before = ""

        def convert(found: re.Match[str]) -> str:
            nonlocal before
            word = found[0]
            option = before if re.fullmatch(r"(?i)bearer|[\w-]+:", before) else _option(before)
            before = word
            if _SHELL_VARIABLE.fullmatch(word):
                return word
            if quoted := re.fullmatch(r"""([\w.-]+=|)(["'])((?:(?!\2).)*)\2""", word, re.S):
                name, quote, inner = quoted.groups()
                hidden = self._argument(name + inner, option, place)
                return name + quote + hidden[len(name) :] + quote if hidden.startswith(name) else hidden
            return self._argument(word, option, place)

        return _SHELL_WORD.sub(convert, script)

    def _argument(self, word: str, option: str, place: str) -> str:
        if _SECRET_NAME.search(option) and not re.fullmatch(r"--.*|-[A-Za-z]", word):
            return self._secret(option, word, place)
        if _URL.fullmatch(word):
            return self._url(word, place)
        if named := _NAMED_VALUE.fullmatch(word):
            name, separator, value = named.groups()
            if name.startswith("-"):
                return name + separator + self._argument(value, name, place)
            if separator == "=" or option in ("-H", "--header", "--headers") or _SECRET_NAME.search(name):
                return name + separator + self._setting(name, value, f"{place}, after {name}{separator}")
        is_password = option in ("-p", "-P", "-k", "-t", "-a") and not re.fullmatch(r"[\d.:]+|[-/].*", word)
        is_login = option in ("-u", "--user") and re.search(r":\D", word)
        if is_password or is_login or _holds_secret(word):
            return self._secret(option.lstrip("-") or "argument", word, place)
        return word

    def _url(self, url: str, place: str) -> str:
        match = _URL.fullmatch(url)
        if not match:
            return self._secret("url", url, place)
        scheme, login, host, path, query = match.groups(default="")
        if _holds_secret(host.replace(".", " ")) or re.search(r"[;=\s]", host):
            return self._secret("url", url, place)
        if login:
            user, colon, password = login.partition(":")
            if colon and not _holds_secret(user) and password:
                login = f"{user}:{self._secret('password', password, f'the password in {place}')}@"
            else:
                login = self._secret("login", login, f"what comes before @ in {place}") + "@"
        segments = [
            self._secret("path", segment, f"part {number} of the path in {place}")
            if _holds_secret(segment) or re.fullmatch(r"(?=.*\d)[\w=%-]{16,}", segment)
            else segment
            for number, segment in enumerate(path.split("/"))
        ]

        def parameter(found: re.Match[str]) -> str:
            name, equals, value = found[0].partition("=")
            if not equals or _looks_random(name):
                return self._setting("query", found[0], f"the query of {place}")
            return f"{name}={self._setting(name, value, f'the parameter {name} of {place}')}"

        return scheme + login + host + "/".join(segments) + re.sub(r"[^?#&]+", parameter, query)

    def _secret(self, name: str, value: str, place: str) -> str:
        """Hides all of a value but its scheme and the variables that it already has."""
        scheme = match[0] if (match := _SCHEME.match(value)) else ""
        value = value.removeprefix(scheme)
        if scheme:
            name, place = (
                "token" if name.lower() == "authorization" else name,
                f"{place}, after {scheme.strip()}",
            )
        if not _MARK.search(value):
            return scheme + (value and self._new_variable(name, place))

        def hide(part: re.Match[str]) -> str:
            harmless = not _SECRET_NAME.search(name) and not _holds_secret(part[0])
            if harmless or not re.search(r"\w", part[0]):
                return part[0]
            return self._new_variable(name, f"the text beside the placeholder in {place}")

        return scheme + _UNMARKED.sub(hide, value)

    def _new_variable(self, name: str, place: str) -> str:
        if not _constant(name).startswith(_constant(self._server) + "_"):
            name = f"{self._server}_{name}"
        return self._mark(self._free_name(name), f"{place.rstrip()} of {self._server}")

    def _free_name(self, wish: str) -> str:
        name = _constant(wish)
        # GATEWAY_ variables configure the gateway itself.
        name = _unused(name if re.match(r"(?!GATEWAY_)[A-Z]", name) else f"MCP_{name}", "_", self._taken)
        self._taken.add(name)
        return name

    def _mark(self, variable: str, source: str) -> str:
        self._sources.setdefault(variable, source)
        self._marked.append(variable)
        return chr(_FIRST_MARK + len(self._marked) - 1)

    def _rendered(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._rendered(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._rendered(item) for item in value]
        if not isinstance(value, str):
            return value
        escaped = value.replace("${", "$${")
        return _MARK.sub(lambda mark: f"${{{self._marked[ord(mark[0]) - _FIRST_MARK]}}}", escaped)


def _option(word: str) -> str:
    return word if re.fullmatch(r"--?[\w.-]+", word) else ""


def _holds_secret(text: str) -> bool:
    """Whether free text, such as JSON, a shell line or a connection string, has a credential in it."""
    names = re.findall(r"""(?<![\w/-])([\w-]+)["']?\s*[=:]|(?<!\S)(--?[\w-]+|[Bb]earer)\s""", text)
    return (
        any(_SECRET_NAME.search(name or option) for name, option in names)
        or re.search(r"://[^/\s]*@|\w:[^\s/@:]+@", text) is not None
        or _looks_random(text)
    )


def _looks_random(text: str) -> bool:
    """A known shape of token, or a long run with digits in several places or among mixed capitals."""
    return bool(_TOKEN.search(text)) or any(
        len(re.findall(r"\d+", run)) > 1 or re.search(r"\d{6}", run) or re.match(r"(?=.*\d)(?=.+[A-Z])", run)
        for run in re.findall(r"[A-Za-z0-9]{12,}", text)
    )


def _text(value: Any, field: str) -> str:
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    if not isinstance(value, str) or "\0" in value or _MARK.search(value):
        raise _Unusable(f"its {field} holds something other than text")
    # json5 leaves the halves of an escaped surrogate pair apart.
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _take(entry: dict[str, Any], field: str, kind: type) -> Any:
    value = entry.pop(field, kind())
    if not isinstance(value, kind):
        raise _Unusable(f"its {field} is not {'a list' if kind is list else 'an object'}")
    return value


def _constant(name: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()).strip("_")


def _unused(name: str, separator: str, taken: Container[str]) -> str:
    numbered = (f"{name}{separator}{number}" for number in count(2))
    return next(other for other in numbered if other not in taken) if name in taken else name

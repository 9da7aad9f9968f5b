"""The gateway's own tools. To add one, subclass `BuiltinTool` and put it in `ALL`.

Their names have no dot and no double underscore, so no upstream's tool can take them.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.calls.approvals.flow import ApprovalFlow
from gateway.calls.approvals.messages import CONFIRM_TOOL
from gateway.calls.authorize import AuthorizedCall
from gateway.calls.outcome import Outcome
from gateway.calls.request import Request
from gateway.calls.result_reader import ResultReader
from gateway.catalog.catalog import GroupView
from gateway.errors import CallFailure
from gateway.fleet.fleet import Fleet
from gateway.protocol.jsonrpc import Json
from gateway.search.service import SearchService

# Short enough that all the built-in tools together fit the smallest context budget.
_SERVER_NAMES_LENGTH = 240


class BuiltinServices(NamedTuple):
    """What built-in tools may use. Add a field here for a tool that needs another part."""

    search: SearchService
    approvals: ApprovalFlow
    results: ResultReader
    run_code: Callable[[Request, Json], Awaitable[Outcome]]


class BuiltinTool:
    """A tool that the gateway answers itself."""

    name: str
    may_call_upstream = True  # if so, it runs in the process that holds the caller's upstream sessions

    def is_offered(self, view: GroupView) -> bool:
        """By default every group that is granted anything gets it, whatever tools its ACL names."""
        return True

    def definition(self, servers: Sequence[str], unlisted: int) -> Json:
        """Its entry in `tools/list`. It may mention the group's servers, or how many tools the budget left out."""
        raise NotImplementedError

    async def run(
        self, services: BuiltinServices, request: Request, arguments: Json
    ) -> Outcome | AuthorizedCall:
        """The tool's own outcome, such as `Outcome.of_json` gives, or an upstream call for the pipeline to send."""
        raise NotImplementedError

    def describe(self, description: str, required: list[str], /, **types: str) -> Json:
        """A definition whose arguments have these JSON types."""
        properties = {argument: {"type": kind} for argument, kind in types.items()}
        schema = {"type": "object", "properties": properties, "required": required}
        return {"name": self.name, "description": description, "inputSchema": schema}


class SearchTools(BuiltinTool):
    """Finds tools by what they do."""

    name = "search_tools"
    may_call_upstream = False

    def definition(self, servers: Sequence[str], unlisted: int) -> Json:
        description = "Find tools by what they do. Returns their full definitions, best first."
        named: list[str] = []
        for server in servers:
            if len(", ".join([*named, server])) <= _SERVER_NAMES_LENGTH:
                named.append(server)
        if len(named) < len(servers):
            named.append(f"{len(servers) - len(named)} more")
        if named:
            description += f" Servers: {', '.join(named)}."
        if unlisted:
            description += (
                f" {unlisted} {'tool is' if unlisted == 1 else 'tools are'} not listed; search to find them."
            )
        tool = self.describe(description, ["query"], query="string", limit="integer")
        return {**tool, "annotations": {"readOnlyHint": True}}

    async def run(self, services: BuiltinServices, request: Request, arguments: Json) -> Outcome:
        if arguments.get("signatures") is True:
            lines = await services.search.signatures(request.principal, arguments, request.owner)
            return replace(Outcome.of_json({"signatures": list(lines.values())}), sources=tuple(lines))
        found = await services.search.search(request.principal, arguments, request.revision, request.owner)
        return replace(Outcome.of_json(found), sources=tuple(tool["name"] for tool in found["tools"]))


class CallTool(BuiltinTool):
    """Calls a tool that the context budget left out. It has no `run`: `unwrap` replaces it with that tool."""

    name = "call_tool"

    def is_offered(self, view: GroupView) -> bool:
        return view.group.settings.context_budget_tokens is not None

    def definition(self, servers: Sequence[str], unlisted: int) -> Json:
        description = f"Call any tool that {SearchTools.name} found, listed or not."
        return self.describe(description, ["name"], name="string", arguments="object")


class ConfirmCall(BuiltinTool):
    """Takes the user's answer to a `chat` approval, and runs the call if it is yes."""

    name = CONFIRM_TOOL

    def is_offered(self, view: GroupView) -> bool:
        return view.asks_through_chat

    def definition(self, servers: Sequence[str], unlisted: int) -> Json:
        description = (
            "Give the user's answer to a pending approval. Ask the user first; never decide yourself."
        )
        return self.describe(description, ["id", "approve"], id="string", approve="boolean")

    async def run(self, services: BuiltinServices, request: Request, arguments: Json) -> AuthorizedCall:
        approval_id, approve = arguments.get("id"), arguments.get("approve")
        if not isinstance(approval_id, str) or not isinstance(approve, bool):
            text = f"{self.name} takes `id`, a string, and `approve`, true or false."
            raise CallFailure("invalid_arguments", text)
        return await services.approvals.confirm(request, approval_id, approve)


class ReadResult(BuiltinTool):
    """Reads a part of a result that was over the result budget."""

    name = "read_result"
    may_call_upstream = False

    def is_offered(self, view: GroupView) -> bool:
        return view.group.settings.result_budget_tokens is not None

    def definition(self, servers: Sequence[str], unlisted: int) -> Json:
        description = "Read a result that was too large: page it, query it (JMESPath) or find text."
        tool = self.describe(
            description, ["id"], id="string", offset="integer", query="string", find="string", whole="boolean"
        )
        return {**tool, "annotations": {"readOnlyHint": True}}

    async def run(self, services: BuiltinServices, request: Request, arguments: Json) -> Outcome:
        return await services.results.read(request, arguments)


class RunCode(BuiltinTool):
    """Runs Python in a sandbox, from which it can call the caller's tools."""

    name = "run_code"
    _DESCRIPTION = (
        "Run Python that calls tools. You see only its last value, so filter large results here.\n"
        'search("list issues")  # signatures\n'
        'rows = call("git.issues", {"page": 1})  # parsed result; raises if it fails\n'
        'more = call_many([("git.issues", {"page": n}) for n in (2, 3)])  # at once\n'
        '[r["title"] for r in rows if "x" in r["body"]]\n'
        "Has json, re, math, datetime, collections. No files or network. Variables do not last."
    )

    def is_offered(self, view: GroupView) -> bool:
        return view.group.settings.code_mode

    def definition(self, servers: Sequence[str], unlisted: int) -> Json:
        return self.describe(self._DESCRIPTION, ["code"], code="string")

    async def run(self, services: BuiltinServices, request: Request, arguments: Json) -> Outcome:
        return await services.run_code(request, arguments)


# In the order in which they are listed.
ALL = (SearchTools(), CallTool(), ConfirmCall(), ReadResult(), RunCode())
BY_NAME = {tool.name: tool for tool in ALL}


def unwrap(view: GroupView, name: str, arguments: Json) -> tuple[str, Json]:
    """The name and arguments that a call through `call_tool` stands for. Any other call is unchanged."""
    while name == CallTool.name and name in view.builtins:
        inner_name, inner = arguments.get("name"), arguments.get("arguments")
        if (
            not isinstance(inner_name, str)
            or not isinstance(inner, dict | None)
            or arguments.keys() - {"name", "arguments"}
        ):
            raise CallFailure(
                "invalid_arguments", f"{name} takes `name`, a string, and `arguments`, an object."
            )
        name, arguments = inner_name, inner or {}
    return name, arguments


def resolve(
    request: Request, fleet: Fleet, name: str, arguments: Json
) -> tuple[BuiltinTool | None, str, Json]:
    """The built-in tool that a call is for, if any, and the call's name and arguments once unwrapped."""
    request.audit.tool, request.audit.arguments = name, arguments
    if name not in BY_NAME:
        return None, name, arguments
    view = fleet.view(request.principal, request.owner)
    request.audit.tool, request.audit.arguments = name, arguments = unwrap(view, name, arguments)
    request.audit.is_builtin = name in view.builtins
    return BY_NAME[name] if name in view.builtins else None, name, arguments

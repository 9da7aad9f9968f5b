"""From a name and arguments to a call that its principal may make. Nothing here is sent anywhere."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from gateway.accounts.registry import Accounts
from gateway.auth.authenticator import Authenticator
from gateway.calls.approvals import messages
from gateway.calls.decision import CallDecision, decide_if_cheap, decide_off_loop
from gateway.calls.labels import LabelStep
from gateway.calls.request import Request
from gateway.catalog.aliases import restore_names
from gateway.catalog.catalog import Catalog, GroupView
from gateway.catalog.server_tools import ExposedTool
from gateway.catalog.tool import Tool
from gateway.config.model import Server
from gateway.errors import CallFailure, RpcError
from gateway.fleet.fleet import Fleet
from gateway.pacing import run_in_slices
from gateway.policy.approval import Approver, ApproverLists, strictest
from gateway.policy.labels import Deliveries, Labels, labels_in, latest
from gateway.protocol import jsonrpc, param_headers
from gateway.protocol.jsonrpc import Json
from gateway.protocol.tasks import TaskRequest
from gateway.rest.lenient_arguments import corrected_at_any_size
from gateway.store.approvals import Approval
from gateway.upstream.account import Account
from gateway.upstream.upstream import Upstream

_MAX_DECISIONS = 3


class UnknownTool(RpcError):
    """The tool does not exist, or the caller may not use it. The caller cannot tell which."""

    def __init__(self, name: str) -> None:
        super().__init__(jsonrpc.INVALID_PARAMS, f"Unknown tool: {name[:300]}")


@dataclass(slots=True)
class AuthorizedCall:
    """A tool call that the ACL and the rules allow. It may still need approval."""

    tool: Tool
    arguments: Json  # under the upstream's names
    upstream: Upstream
    catalog: Catalog  # the one that it was authorized under
    approver: Approver | None
    headers: Mapping[str, str]  # the caller's that go upstream
    approval: Approval | None = None  # set once a person has approved it
    approvers: ApproverLists = ()  # whoever approves must match each list
    account: Account | None = None  # at the upstream, if that has a `credential`
    held: Labels | None = None  # the caller's labels when it was judged, if a rule depends on any
    deliveries: Deliveries = ()  # what the caller has read, if that is why it needs approval
    least_approver: Approver | None = None  # of the caller's groups
    demand: str | None = None  # set if an outside check asks for approval: what it tells the approver
    replaced_arguments: Json | None = None  # the caller's own, if an outside check gave others
    task: TaskRequest | None = None  # set if it was sent earlier, and this asks about the task that it began

    @property
    def source(self) -> str:
        """What its content is labelled as."""
        return self.tool.dotted

    @property
    def label(self) -> str:
        return self.tool.dotted


@dataclass(slots=True)
class ResourceRequest:
    """A request about prompts or resources, to a server that the caller is granted whole, or for a tool's view."""

    method: str
    name: str
    arguments: Json
    upstream: Upstream
    catalog: Catalog
    headers: Mapping[str, str]
    approval: None = None
    account: Account | None = None
    held: None = None
    task: None = None
    view: str | None = None  # its URI, if it is read by the right to its tool

    @property
    def source(self) -> str:
        return self.upstream.name

    @property
    def label(self) -> str:
        return f"{self.method} {self.upstream.name}.{self.name}".removesuffix(".")


class Authorizer:
    """Applies a key group's ACL and rules to a call."""

    def __init__(
        self, fleet: Fleet, authenticator: Authenticator, accounts: Accounts, labels: LabelStep
    ) -> None:
        self._labels = labels
        self._accounts = accounts
        self._fleet = fleet
        self._authenticator = authenticator

    def _view(self, request: Request) -> GroupView:
        client = request.owner if self._fleet.session_catalogs else None
        return self._fleet.view(self._authenticator.refreshed(request.principal), client)

    async def find(self, request: Request, name: str) -> ExposedTool:
        """Look the name up among the caller's tools, waiting for a server that has yet to list its own."""
        # Whatever comes through `call_tool` or code was written by the model.
        is_direct = not request.is_nested and name == request.params.get("name")
        while True:
            view = self._view(request)
            if not view.tools_prepared:
                # Sliced, since a group may have thousands of tools, and hundreds of groups may be new at once.
                await run_in_slices(view.tool_preparation)
                view = self._view(request)
            exposed = view.find(name)
            if not exposed and not view.unlisted_server_for(name):
                exposed = await self._find_late(request, name, is_direct)
                view = self._view(request)
            if exposed and not is_direct and not exposed.tool.is_visible_to("model"):
                raise UnknownTool(name)
            if exposed:
                self._fleet.upstreams[exposed.tool.server].wake()
                request.audit.server, request.audit.tool = exposed.tool.server, exposed.tool.dotted
                return exposed
            server = view.unlisted_server_for(name)
            if server is None:
                raise UnknownTool(name)
            upstream = self._fleet.upstreams[server]
            if upstream.settled.is_set():
                # It may list nothing because the caller's account is missing, or is refused.
                account = await self._accounts.require(request.principal, upstream)
                failure = upstream.listing_failure if account is upstream.shared_account else None
                if account and failure and failure.code == "account_required":
                    raise failure.for_caller(upstream.name)
                raise _not_listed(upstream)
            upstream.wake()
            await upstream.tried.wait()

    async def _find_late(self, request: Request, name: str, is_direct: bool) -> ExposedTool | None:
        """A tool that the caller's session has only just been given, or one that a view calls by its own name."""
        if is_direct and request.is_from_host:  # it may have had its list from another process
            await self._fleet.load_for_search(request.principal)
        if self._fleet.stateful:
            await self._fleet.session_catalogs.wait_for(request.owner)
        view = self._view(request)
        if (exposed := view.find(name)) or not is_direct:
            return exposed
        exposed = view.find_for_view(name)
        request.from_view = exposed is not None
        return exposed

    async def authorize(
        self, request: Request, exposed: ExposedTool, name: str, arguments: Json
    ) -> AuthorizedCall:
        """`name` and `arguments` are as the caller spelt them."""
        if exposed.has_aliases:
            arguments = await restore_names(request.principal.id, exposed, arguments)
            exposed = self._find_anew(request, exposed.tool.dotted)  # it may have changed during a wait
        # The Mcp-Param headers describe the request's own tool, not one that it calls through a built-in.
        if request.is_modern and name == request.params["name"]:
            param_headers.check_headers(exposed.tool.param_headers, arguments, request.headers)
        if exposed.tool.operation:
            given, arguments = (
                arguments,
                await corrected_at_any_size(request.principal.id, exposed.tool, arguments),
            )
            if arguments is not given:
                exposed = self._find_anew(request, exposed.tool.dotted)  # it may have changed during a wait
        return await self._apply_rules(request, exposed, arguments)

    async def authorize_anew(
        self, request: Request, dotted_name: str, arguments: Json, approval: Approval | None = None
    ) -> AuthorizedCall:
        """An earlier call under the present config. It is refused as a new one would be.

        The labels for which `approval` was asked still count, even if they have ended since.
        """
        exposed = self._find_anew(request, dotted_name)
        return await self._apply_rules(request, exposed, arguments, approval.deliveries if approval else ())

    def demand_approval(self, request: Request, call: AuthorizedCall, demand: str) -> AuthorizedCall:
        """The same call, as if a rule with `action: approve` matched it too."""
        group = self._authenticator.refreshed(request.principal).group
        least = self._fleet.catalog.view(group).group.settings.approver
        approver = strictest((call.approver, "user", least))
        return replace(call, approver=approver, least_approver=least, demand=demand)

    def _find_anew(self, request: Request, dotted_name: str) -> ExposedTool:
        group = self._authenticator.refreshed(request.principal).group
        view = self._fleet.catalog_for(request.owner, group).view(group)
        if exposed := view.find(dotted_name):
            return exposed
        server = view.unlisted_server_for(dotted_name)
        raise _not_listed(self._fleet.upstreams[server]) if server else UnknownTool(dotted_name)

    async def reauthorize(
        self, request: Request, call: AuthorizedCall | ResourceRequest
    ) -> AuthorizedCall | ResourceRequest:
        """The same call, checked again if the catalog, or the caller's group or labels, have changed since."""
        held = None if call.held is None else labels_in(await self._labels.held_by(request.principal))
        principal, server = self._authenticator.refreshed(request.principal), call.upstream.name
        if call.catalog is self._fleet.catalog and principal is request.principal and held == call.held:
            return call
        if isinstance(call, ResourceRequest):
            is_granted = server in self._fleet.resource_router(principal).resource_lists
            if not (is_granted or call.view in self._view(request).views.get(server, ())):
                raise UnknownTool(call.label)
            upstream = self._fleet.upstreams[server]
            call = replace(call, upstream=upstream, headers=forwarded_headers(request, upstream))
        elif call.task:  # the rules have judged the call itself
            self._find_anew(request, call.label)
        else:
            current = await self.authorize_anew(request, call.label, call.arguments, call.approval)
            if current.approver and not call.approver:
                text = "The tool now needs approval; call it again. The call did not run."
                raise CallFailure("unavailable", _with_why(text, current.deliveries))
            call = replace(current, approval=call.approval)
        self._fleet.refuse_if_paused(server)
        return call

    async def _apply_rules(
        self, request: Request, exposed: ExposedTool, arguments: Json, earlier: Deliveries = ()
    ) -> AuthorizedCall:
        for _ in range(_MAX_DECISIONS):
            judged, read = exposed, None
            if exposed.after_labels:
                if (read := self._labels.cached_for(request.principal)) is None:
                    read = await self._labels.held_by(request.principal)
                    exposed = self._find_anew(request, exposed.tool.dotted)  # it may have changed meanwhile
                read += earlier
                judged = exposed.for_labels(labels_in(read))
            if (decision := decide_if_cheap(judged, arguments)) is not None:
                return self._authorized(request, exposed, arguments, decision, read)
            decision = await decide_off_loop(request.principal.id, judged, arguments)
            # The tool, the rules or the caller's access may have changed during that wait.
            decided, exposed = exposed, self._find_anew(request, exposed.tool.dotted)
            if exposed.tool is decided.tool and exposed.rules == decided.rules:
                return self._authorized(request, exposed, arguments, decision, read)
        text = "The tool or its rules kept changing while the call was checked. The call did not run."
        raise CallFailure("unavailable", text)

    def _authorized(
        self,
        request: Request,
        exposed: ExposedTool,
        arguments: Json,
        decision: CallDecision,
        read: Deliveries | None,
    ) -> AuthorizedCall:
        upstream, least = self._fleet.upstreams[exposed.tool.server], None
        deliveries = latest(read, decision.after) if read and decision.after else ()
        if decision.denied:
            text = (
                "A rule of this key's group forbids this call, so it did not run. Do not try to get round it."
            )
            raise CallFailure("policy_denied", _with_why(text, deliveries))
        if decision.approver:
            group = self._authenticator.refreshed(request.principal).group
            least = self._fleet.catalog.view(group).group.settings.approver
            decision = decision.with_least_approver(least)
        headers = forwarded_headers(request, upstream)
        return AuthorizedCall(
            exposed.tool,
            arguments,
            upstream,
            self._fleet.catalog,
            decision.approver,
            headers,
            approvers=decision.approvers,
            account=self._accounts.find(request.principal, upstream),
            held=None if read is None else labels_in(read),
            deliveries=deliveries,
            least_approver=least,
        )


def _with_why(text: str, deliveries: Deliveries) -> str:
    return f"{text} {messages.why(deliveries, time.time())}" if deliveries else text


def forwarded_headers(request: Request, upstream: Upstream) -> dict[str, str]:
    settings = upstream.settings
    if not isinstance(settings, Server) or not settings.forward_headers:
        return {}
    configured = {name.lower() for name in settings.extra_headers}
    given = ((name, request.headers.get(name)) for name in settings.forward_headers if name not in configured)
    headers = {name: value for name, value in given if value is not None}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise CallFailure(
            "invalid_arguments", "A header to be forwarded is not printable ASCII. The call did not run."
        )
    return headers


def _not_listed(upstream: Upstream) -> CallFailure:
    text = f"The server {upstream.name} {upstream.problem or 'is not ready'}. The call did not run."
    return CallFailure("unavailable", f"{text} Try again later.")

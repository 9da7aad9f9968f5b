"""The steps that read what a call carries: refusal and checks on its arguments, checks and redaction on its result."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import trio

from gateway import logs
from gateway.auth.authenticator import Authenticator
from gateway.auth.principal import Principal
from gateway.calls import builtin_tools
from gateway.calls.authorize import AuthorizedCall, Authorizer, ResourceRequest
from gateway.calls.checks import OutsideCheck, Verdict
from gateway.calls.outcome import Outcome
from gateway.calls.request import Request
from gateway.concurrency import next_tick
from gateway.config.model import Config, KeyGroup
from gateway.errors import CallFailure, RpcError
from gateway.fleet.fleet import Fleet
from gateway.net.http_transport import KEEP_ALIVE_SECS
from gateway.offload import pool
from gateway.policy.people import split_groups
from gateway.protocol import jsonrpc, translate
from gateway.protocol.jsonrpc import Json, RawJson
from gateway.protocol.tracing import trace_context
from gateway.results.text import text_in

if TYPE_CHECKING:
    from gateway.calls.detection import Detection

# The methods that checks are asked about, each with the member of its result that holds the content.
_CHECKED = {"tools/call": "content", "prompts/get": "messages", "resources/read": "contents"}
_NOT_RUN = "The call did not run. Do not try to get round this."
_WITHHELD = "The call ran, but its result is withheld"
_MAX_PARSED_LIST_BYTES = 16 * 1024

Call = AuthorizedCall | ResourceRequest


class _Settings(NamedTuple):
    """A caller's `redact`, `refuse` and `checks`, compiled."""

    redact: "Detection | None" = None
    refuse: "Detection | None" = None
    argument_checks: tuple[OutsideCheck, ...] = ()
    result_checks: tuple[OutsideCheck, ...] = ()


_NONE = _Settings()


class Guardrails:
    """Applies them. Whatever cannot be scanned or checked does not pass."""

    def __init__(self, fleet: Fleet, authenticator: Authenticator, authorizer: Authorizer) -> None:
        self._fleet = fleet
        self._authenticator = authenticator
        self._authorizer = authorizer
        self._patterns: dict[str, str] = {}
        self._checks: dict[str, OutsideCheck] = {}
        self._retired: list[OutsideCheck] = []
        self._compiled: dict[tuple[tuple[str, ...], ...], _Settings] = {}
        self._of_group = lru_cache(maxsize=1024)(self._look_up)
        self._is_used = self._screens_arguments = False

    def configure(self, config: Config) -> None:
        earlier, self._checks = self._checks, {}
        for name, settings in config.checks.items():
            old = earlier.get(name)
            is_same = old and (old.settings, old.proxy) == (settings, config.proxy)
            self._checks[name] = earlier.pop(name) if is_same else OutsideCheck(name, settings, config.proxy)
        self._retired += earlier.values()
        self._patterns, self._compiled = config.detectors, {}
        self._of_group.cache_clear()
        in_use = {self._compile(group) for group in config.key_groups.values()}
        self._is_used = bool(in_use - {_NONE})
        self._screens_arguments = any(each.refuse or each.argument_checks for each in in_use)

    async def run(self) -> NoReturn:
        """Closes the checks' idle connections."""
        try:
            while True:
                await trio.sleep_until(next_tick(KEEP_ALIVE_SECS))
                while self._retired:
                    await self._retired.pop().pool.close()
                for check in list(self._checks.values()):
                    await check.pool.close_idle()
        finally:
            for check in (*self._retired, *self._checks.values()):
                await check.pool.close()

    def _of(self, principal: Principal) -> _Settings:
        return self._of_group(self._authenticator.refreshed(principal).group) if self._is_used else _NONE

    def _look_up(self, group: str) -> _Settings:
        return self._compile(self._fleet.catalog.view(group).group.settings)

    def _compile(self, group: KeyGroup) -> _Settings:
        key = group.redact, group.refuse, group.checks
        if (compiled := self._compiled.get(key)) is None:
            checks = [self._checks[name] for name in dict.fromkeys(group.checks)]
            compiled = self._compiled[key] = _Settings(
                self._detection(group.redact),
                self._detection(group.refuse),
                tuple(check for check in checks if "arguments" in check.settings.stages),
                tuple(check for check in checks if "result" in check.settings.stages),
            )
        return compiled

    def _detection(self, names: tuple[str, ...]) -> "Detection | None":
        if not names:
            return None
        from gateway.calls.detection import Detection

        return Detection(names, self._patterns)

    # Arguments.

    async def refuse(self, request: Request, name: str, arguments: Json) -> None:
        """The first step, so that however a call ends, its audit record holds nothing that is refused."""
        if not (self._screens_arguments and (detection := self._of(request.principal).refuse)):
            return
        entry = request.audit
        earlier, entry.arguments, beside = entry.arguments, None, _sent_beside_arguments(request)
        try:
            found = await detection.in_data(request.principal.id, [arguments, *beside])
        except pool.JobFailed as error:
            text = f"Scanning the arguments {error}, so the call did not run."
            raise CallFailure("policy_denied", text) from None
        if found is None:
            entry.arguments = earlier
            return
        entry.arguments = found.value[0]
        if not entry.server:
            self._identify_tool(request, name, found.value[0])
        where = "The arguments, `_meta` or answers" if beside else "The arguments"
        text = f"{where} hold something that this key's group may not send ({', '.join(found.detectors)})."
        raise CallFailure("policy_denied", f"{text} {_NOT_RUN}")

    def _identify_tool(self, request: Request, name: str, redacted: Json) -> None:
        with suppress(CallFailure):
            builtin_tools.resolve(request, self._fleet, name, redacted)
        if exposed := self._fleet.view(request.principal).find(request.audit.tool):
            request.audit.server, request.audit.tool = exposed.tool.server, exposed.tool.dotted

    async def check_arguments(self, request: Request, call: AuthorizedCall) -> AuthorizedCall:
        """The call as the checks leave it. What one puts in place of the arguments is authorized like a new call."""
        if not (self._screens_arguments and (checks := self._of(request.principal).argument_checks)):
            return call
        given, demands = call.arguments, list[str]()
        for check in checks:
            verdict = await self._ask_about_arguments(check, request, call)
            if verdict.action == "replace":
                call = await self._authorizer.authorize_anew(request, call.label, verdict.replacement)
            elif verdict.action == "approve":
                demands.append(f"The check {check.name} asks for approval{await self._why(request, verdict)}")
        call = replace(call, replaced_arguments=None if call.arguments is given else given)
        return self._authorizer.demand_approval(request, call, " ".join(demands)) if demands else call

    async def check_resource_request(self, request: Request, call: ResourceRequest) -> None:
        """Refusal and checks, for a prompt, a resource or a completion. A list has only a server's own cursor."""
        await self.refuse(request, call.label, {} if call.method.endswith("/list") else call.arguments)
        for check in self._of(request.principal).argument_checks if call.method in _CHECKED else ():
            verdict = await self._ask_about_arguments(check, request, call)
            if verdict.action == "replace":
                call.arguments = verdict.replacement
            elif verdict.action == "approve":
                text = f"The check {check.name} asks for an approval, which only a tool call can have."
                raise CallFailure("policy_denied", f"{text} {_NOT_RUN}")

    async def _ask_about_arguments(self, check: OutsideCheck, request: Request, call: Call) -> Verdict:
        entry = request.audit
        earlier, entry.arguments = entry.arguments, None  # what a check has not passed is not recorded
        verdict = await check.ask(request.principal.id, _question("arguments", request, call))
        if verdict.action in ("deny", "failed"):
            raise CallFailure("policy_denied", f"{await self._denial(check, request, verdict)} {_NOT_RUN}")
        if verdict.action == "replace":
            await self.refuse(request, call.label, verdict.replacement)
        entry.arguments = verdict.replacement if verdict.action == "replace" else earlier
        return verdict

    async def _denial(self, check: OutsideCheck, request: Request, verdict: Verdict) -> str:
        if verdict.action == "failed":
            return f"The check {check.name} gave no usable answer, which counts as a denial."
        return f"The check {check.name} denied it{await self._why(request, verdict)}"

    async def _why(self, request: Request, verdict: Verdict) -> str:
        """The end of a sentence. A check may quote what it found."""
        reason, settings = verdict.reason.strip().rstrip("."), self._of(request.principal)
        try:
            for detection in filter(None, (settings.redact, settings.refuse)):
                reason = await detection.redacted(request.principal.id, reason)
        except pool.JobFailed:
            reason = ""
        return f": {reason}." if reason else "."

    # What comes back.

    def attach(self, request: Request) -> None:
        """Just before a call is sent. These settings hold until it ends, even if its group is removed meanwhile."""
        settings = self._of(request.principal)
        request.redaction, request.result_checks = settings.redact, settings.result_checks
        request.refusal = settings.refuse

    async def screen(self, request: Request, call: Call, outcome: Outcome) -> Outcome:
        """The outcome that may be delivered, kept and audited."""
        if not (request.redaction or request.result_checks):
            return outcome
        try:
            if outcome.task:
                return await self._screen_task(request, call, outcome)
            result = await self._screened(request, call, outcome.result, outcome.status != "input_required")
        except CallFailure as failure:
            if isinstance(call, ResourceRequest):
                raise
            return Outcome.of_failure(failure)
        return outcome if result is outcome.result else Outcome.of_result(result, outcome.server)

    async def _screen_task(self, request: Request, call: Call, outcome: Outcome) -> Outcome:
        """A status message could tell what a check will withhold, and is polled too often to be checked."""
        unchecked = "statusMessage" if request.result_checks else None
        content = {name: value for name, value in outcome.result.items() if name != unchecked}
        return replace(outcome, result=await self._screened(request, call, content, is_final=False))

    async def screen_error(self, request: Request, call: Call, error: RpcError) -> RpcError:
        """A check is shown an upstream's JSON-RPC error as a tool's failed result. Raises CallFailure."""
        if not (request.redaction or request.result_checks):
            return error
        given: Json = {"content": [translate.text_block(error.message)], "isError": True}
        if error.data is not None:
            given["structuredContent"] = error.data
        result = await self._screened(request, call, given, request.may_have_run, "content")
        message = "\n".join(filter(None, map(text_in, result["content"])))
        return RpcError(error.code, message, result.get("structuredContent"), status=error.status)

    async def _screened(
        self, request: Request, call: Call, result: Json, is_final: bool, listed_in: str | None = None
    ) -> Json:
        method = call.method if isinstance(call, ResourceRequest) else "tools/call"
        # An approved call's result is kept for a caller that has left.
        with trio.CancelScope(shield=True) if call.approval else nullcontext():
            for check in request.result_checks if is_final and method in _CHECKED else ():
                question = _question("result", request, call) | {"result": result}
                verdict = await check.ask(request.principal.id, question, listed_in or _CHECKED[method])
                if verdict.action == "replace":
                    result = _in_place_of(result, verdict.replacement)
                elif verdict.action != "allow":
                    denial = await self._denial(check, request, verdict)
                    raise CallFailure("policy_denied", f"{_WITHHELD}. {denial}")
            if request.redaction:
                result = await _redacted(request.redaction, request, result)
        return result

    async def redact_value_of_code(self, request: Request, outcome: Outcome) -> Outcome:
        """Code sees only redacted results, but may decode or join them into something that a detector knows."""
        detection = self._of(request.principal).redact
        if not detection or outcome.status == "approval_pending":  # a person must see what they approve
            return outcome
        content = {name: value for name, value in outcome.result.items() if name != "_meta"}
        return replace(outcome, result=outcome.result | await _redacted(detection, request, content))

    def redact_update(self, principal: Principal, params: Json) -> Json:
        """What a server says with a resource's update, or in refusing a subscription."""
        detection = self._of(principal).redact
        return detection.redacted_notification(params) if detection else params

    async def redact_list(self, request: Request, listed: Json | bytes) -> Json | bytes:
        """A list of prompts or resources that is answered from memory, and may be encoded already."""
        if not (detection := self._of(request.principal).redact):
            return listed
        if isinstance(listed, dict):
            return await _redacted(detection, request, listed)
        is_small = len(listed) <= _MAX_PARSED_LIST_BYTES
        whole = {"list": jsonrpc.decode_own(listed) if is_small else RawJson(listed)}
        return jsonrpc.encode((await _redacted(detection, request, whole))["list"])


async def _redacted(detection: "Detection", request: Request, result: Json) -> Json:
    try:
        redacted: Json = await detection.redacted(request.principal.id, result)
    except pool.JobFailed as error:
        raise CallFailure("policy_denied", f"{_WITHHELD}, since redacting it {error}.") from None
    return redacted


def _sent_beside_arguments(request: Request) -> list[object]:
    """What else of a request reaches an upstream. A trace's ids are random, so a pattern could match by chance."""
    meta = translate.foreign_meta(request.params)
    if trace_context(meta):
        del meta["traceparent"]
    return [part for part in (meta, request.params.get("inputResponses")) if part]


def _question(stage: str, request: Request, call: Call) -> Json:
    principal = request.principal
    return {
        "stage": stage,
        "caller": principal.name,
        "groups": split_groups(principal.group),
        "request_id": logs.request_id.get(),
        "tool": call.label,
        "arguments": call.arguments,
    }


def _in_place_of(result: Json, replacement: Json) -> Json:
    """A check can neither set nor remove what the gateway says of a result."""
    replaced = translate.neutral_result(replacement)
    if own := {key: value for key, value in jsonrpc.meta_of(result).items() if key.startswith("gateway/")}:
        replaced["_meta"] = jsonrpc.meta_of(replaced) | own
    return replaced

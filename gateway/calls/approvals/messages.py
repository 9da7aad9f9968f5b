"""What a person is asked, and what the caller is told."""

import json
import re
import time
from datetime import UTC, datetime

from gateway.calls.outcome import ApprovalRef, Outcome
from gateway.errors import CallFailure, FailureCode, RpcError
from gateway.policy.approval import OPEN, ApproverLists
from gateway.policy.labels import Deliveries, ago, labels_in
from gateway.protocol import jsonrpc
from gateway.protocol.jsonrpc import Json
from gateway.store.approvals import Approval

CONFIRM_TOOL = "confirm_call"
APPROVERS_CHANGED = "its approvers have changed"

_MAX_ERROR_LENGTH = 500

_PLAIN = re.compile(r"[\w.:/{}-]+( /[\w.:/{}-]*)?", re.ASCII)
# Characters that count as printable, but are invisible or look like a closing quote.
_DECEPTIVE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef"
    "\u201c\u201d\u201f\u2033\u2036\u02ba\u02ee\u3003\u301d\u301e\uff02]"
)

_EARLIER = {
    "claimed": "is still running",
    "succeeded": "succeeded",
    "failed": "failed",
    "unknown": "has an unknown outcome: it may have run",
}


def as_data(value: object) -> str:
    """JSON on one line, with every character that could hide, reorder or break the text spelt out."""
    try:
        text = json.dumps(value, ensure_ascii=False)
    except TypeError:  # it holds RawJson
        text = jsonrpc.encode(value).decode()
    hidden = {c for c in set(text) if not c.isprintable() or _DECEPTIVE.match(c)}
    return text.translate({ord(c): json.dumps(c)[1:-1].replace("\x7f", "\\u007f") for c in hidden})


def _name(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else as_data(text)


def warning(earlier: Approval | None) -> str | None:
    if earlier is None:
        return None
    when = datetime.fromtimestamp(earlier.changed_at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    return f"Note that an identical call, sent at {when}, {_EARLIER[earlier.state]}."


def why(deliveries: Deliveries, now: float) -> str | None:
    """Such as `This caller read web.fetch two minutes ago (untrusted).`"""
    parts = []
    for source in dict.fromkeys(delivery.source for delivery in deliveries):
        own = [delivery for delivery in deliveries if delivery.source == source]
        what = _name(source) if "." in source else f"a prompt, resource or message of {source}"
        parts.append(f"{what} {ago(now - max(d.at for d in own))} ({', '.join(sorted(labels_in(own)))})")
    return f"This caller read {', and '.join(parts)}." if parts else None


def question(tool: str, target: str, arguments: Json, warning: str | None) -> str:
    """The arguments come last, so nothing in them can be read as the gateway's own words."""
    text = f"Allow one call of {_name(tool)} on {target} with these arguments?\n{as_data(arguments)}"
    return f"{warning} {text}" if warning else text


def target(server: str, origin: str, method: str | None = None, path: str | None = None) -> str:
    return f"{server} ({origin}, {_name(f'{method} {path}')})" if method else f"{server} ({origin})"


def _refusal(code: FailureCode, text: str, approval: Approval) -> Outcome:
    return Outcome.of_failure(CallFailure(code, text), ApprovalRef(approval.id, approval.state))


def _session_note(approval: Approval) -> str:
    if approval.session_id is None:
        return ""
    return (
        " The server keeps state for this session, so the approval holds only here: if the session ends, "
        "the approval is void, and a new session has to ask again."
    )


def _awaited(approval: Approval) -> str:
    asked = ", and also ".join(" or ".join(map(as_data, names)) for names in approval.approvers)
    return f"approval by someone who matches {asked}" if asked else "an administrator's approval"


def awaiting_in_task(approval: Approval, link: str) -> str:
    text = f"The call runs once it is approved, at {link}. It waits for {_awaited(approval)} ({approval.id})."
    return f"{text} {why(approval.deliveries, time.time())}" if approval.deliveries else text


def awaiting_console(approval: Approval, link: str) -> Outcome:
    text = (
        f"The call has not run: it waits for {_awaited(approval)} ({approval.id}). Tell the user, and "
        "make the same call with the same arguments later to pick up the decision."
    )
    text += _session_note(approval)
    if approval.deliveries:
        text += f" {why(approval.deliveries, time.time())}"
    if approval.approvers or approval.person_name:
        through = f" through {as_data(approval.client)}" if approval.client else ""
        request = f"{as_data(approval.key_name)} asks to call {_name(approval.tool)}{through}"
        text += f" The approver sees that {request}, at {link}"
    return _refusal("approval_pending", text, approval)


def awaiting_token(approval: Approval) -> Outcome:
    text = (
        f"The call has not run: its token expired while it waited for approval ({approval.id}). "
        "Make the same call with the same arguments and a new token to pick up the decision."
        f"{_session_note(approval)}"
    )
    return _refusal("approval_pending", text, approval)


def awaiting_chat(approval: Approval, asked: str) -> Outcome:
    text = (
        "The call has not run: it needs the user's approval. Ask the user the question below, then call "
        f'{CONFIRM_TOOL} with id "{approval.id}" and their answer.{_session_note(approval)}\n\n{asked}'
    )
    return _refusal("approval_pending", text, approval)


def not_run(approval: Approval, *, first_report: bool) -> Outcome:
    """Why this request's call is not sent. `first_report` says that no caller has been told the ending yet."""
    if approval.state == "rejected":
        by = f" by {as_data(approval.decided_by)}" if approval.decider_id else ""
        text = f"The call was rejected{by} and did not run. Do not repeat it."
        if approval.reason:  # last, so that nothing in it can be read as the gateway's own words
            text += f" The reason given, as a JSON string: {as_data(approval.reason)}"
        return _refusal("approval_rejected", text, approval)
    if approval.state == "unknown" and first_report:
        text = "The call was sent, but its outcome is unknown: it may have run. Check before you repeat it."
        return _refusal("outcome_unknown", text, approval)
    if approval.state in _EARLIER:
        text = f"This approval has been used, so nothing was sent again. Its call {_EARLIER[approval.state]}."
        return _refusal("approval_invalid", text, approval)
    if approval.state in OPEN:
        return _refusal("timeout", "Time ran out before the call was sent, so it did not run.", approval)
    cause = f"is void because {approval.reason}" if approval.state == "voided" else "has expired"
    return _refusal("approval_invalid", f"The approval {cause}. The call did not run.", approval)


def why_failed(ending: Outcome | RpcError | None) -> str | None:
    """For approvers: how a claimed call went wrong, with the start of the error that its caller got."""
    text: object
    if isinstance(ending, RpcError):
        lead, text = f"The server answered with the JSON-RPC error {ending.code}: ", ending.message
    elif ending is None or ending.status in ("ok", "task"):
        return None
    else:
        content = ending.result.get("content")
        first = content[0] if isinstance(content, list) and content else None
        text = first.get("text", "") if isinstance(first, dict) else ""
        lead = "The tool answered with an error: " if ending.status == "tool_error" else ""
    if not (isinstance(text, str) and text):
        return f"{lead}(no text)"
    return lead + text[:_MAX_ERROR_LENGTH] + ("…" if len(text) > _MAX_ERROR_LENGTH else "")


def what_changed(approval: Approval, binding: str, approvers: ApproverLists, read: Deliveries) -> str | None:
    """Why an approval no longer fits its call, which now has this binding, approvers and cause. None if it fits."""
    if not labels_in(read) <= labels_in(approval.deliveries):
        return "its caller has since read labelled content, of which the approver was not told"
    if binding == approval.binding:
        return None
    if binding.partition("@")[0] == approval.binding.partition("@")[0]:
        return "the account that would act has changed"
    if labels_in(read) != labels_in(approval.deliveries):
        return "the labels for which it was asked no longer apply"
    return "the tool has changed" if approval.approvers == approvers else APPROVERS_CHANGED


def no_such_approval() -> CallFailure:
    return CallFailure("approval_invalid", "There is no such approval for this caller. Nothing was sent.")

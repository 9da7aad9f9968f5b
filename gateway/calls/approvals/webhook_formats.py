"""The message that announces an approval, in each webhook format. None of them holds the arguments."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime

from gateway.calls.approvals.messages import why
from gateway.config.model import WebhookFormat
from gateway.protocol.jsonrpc import Json
from gateway.store.approvals import Approval
from gateway.timestamps import iso

_TITLE = "A tool call waits for approval"
_BUTTON = "Review"
# Escaping makes a name up to five times as long, and Slack refuses a field of over 2,000 characters.
_MAX_NAME_LENGTH = 200
_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def _json(approval: Approval, link: str) -> Json:
    details = {
        "person": approval.person_name,
        "client": approval.client,
        "approvers": approval.approvers,
        "why": why(approval.deliveries, time.time()),
    }
    return {
        "event": "approval.pending",
        "id": approval.id,
        "key": approval.key_name,
        **{name: value for name, value in details.items() if value},
        "tool": approval.tool,
        "expires_at": iso(approval.expires_at),
        "url": link,
        "text": _sentence(approval, link),
    }


def _slack(approval: Approval, link: str) -> Json:
    """Block Kit. Slack finds no formatting, link or mention in `plain_text`. `text` is the notification."""

    def plain(text: str) -> Json:
        return {"type": "plain_text", "text": text.translate(_SLACK_ESCAPES), "emoji": False}

    button = {"type": "button", "text": plain(_BUTTON), "url": link, "style": "primary"}
    return {
        "text": _sentence(approval, link),
        "blocks": [
            {"type": "header", "text": plain(_TITLE)},
            {"type": "section", "fields": [plain(f"{label}: {text}") for label, text in _facts(approval)]},
            {"type": "actions", "elements": [button]},
        ],
    }


def _teams(approval: Approval, link: str) -> Json:
    """An Adaptive Card for a Workflows webhook. A TextRun takes no Markdown, unlike a TextBlock or a FactSet."""

    def line(label: str, text: str) -> Json:
        # A zero-width space breaks up what Teams may still interpret: {{DATE()}}, <at> and links.
        inert = re.sub(r"[{<\]]|:(?=//)", "\\g<0>\u200b", text)
        runs = [
            {"type": "TextRun", "text": f"{label}: ", "weight": "Bolder"},
            {"type": "TextRun", "text": inert},
        ]
        return {"type": "RichTextBlock", "inlines": runs, "spacing": "Small"}

    title = {"type": "TextBlock", "text": _TITLE, "weight": "Bolder", "size": "Medium", "wrap": True}
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [title, *(line(label, text) for label, text in _facts(approval))],
        "actions": [{"type": "Action.OpenUrl", "title": _BUTTON, "url": link}],
    }
    attachment = {
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": None,
        "content": card,
    }
    return {"type": "message", "attachments": [attachment]}


FORMATS: dict[WebhookFormat, Callable[[Approval, str], Json]] = {
    "json": _json,
    "slack": _slack,
    "teams": _teams,
}


def _facts(approval: Approval) -> list[tuple[str, str]]:
    facts = {
        "Person" if approval.person_name else "Key": approval.key_name,
        "Client": approval.client,
        "Tool": approval.tool,
        "Why": why(approval.deliveries, time.time()),
        "Approvers": ", and also ".join(" or ".join(names) for names in approval.approvers) or "an admin",
        "Expires": f"{datetime.fromtimestamp(approval.expires_at, UTC):%Y-%m-%d %H:%M} UTC",
    }
    return [(label, _printable(text)) for label, text in facts.items() if text]


def _sentence(approval: Approval, link: str) -> str:
    server, _, tool = approval.tool.partition(".")
    cause = f" (`{_escaped(text)}`)" if (text := why(approval.deliveries, time.time())) else ""
    call = f"`{server}.{_escaped(tool)}`{cause}"
    return f"`{_escaped(approval.key_name)}` waits for approval to call {call}: {link}"


def _printable(name: str) -> str:
    return "".join(c if c.isprintable() else "\ufffd" for c in name[:_MAX_NAME_LENGTH])


def _escaped(name: str) -> str:
    """Fit for a chat's code span. A zero-width space keeps a mention or an address from being seen as one."""
    return re.sub(r"[@#.:\]]", "\\g<0>\u200b", _printable(name)).translate(_SLACK_ESCAPES).replace("`", "'")

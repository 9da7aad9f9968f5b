"""Approvals."""

from datetime import datetime

from pydantic import Field

from gateway.policy.approval import Approver, State
from gateway.protocol.jsonrpc import Json
from gateway.web.admin.models.base import Model, PageQuery, optional


class Approval(Model):
    """A call that needs or needed a person's approval. Only `brief` leaves out the optional fields."""

    id: str
    state: State
    key: str
    tool: str
    arguments: Json = optional()
    target: str = optional()
    warning: str | None = optional()
    why: str | None = Field(description="What its caller had read, if a rule with `after` asked for it.")
    question: str = optional()
    approver: Approver
    caller_waiting: bool
    created_at: datetime
    changed_at: datetime
    expires_at: datetime | None
    decided_by: str | None
    reason: str | None
    person: str | None
    client: str | None
    approvers: list[list[str]]
    approved_by: str | None = Field(description="Who had approved it, if it was withdrawn.")
    checked_at: datetime | None
    checked_by: str | None
    check_note: str | None
    may_decide: bool
    own: bool


class Rejection(Model):
    """Why a call is refused. Its caller is told."""

    reason: str | None = optional()


class OutcomeCheck(Model):
    """What was found when an unknown outcome was looked into."""

    note: str | None = optional()


class BriefQuery(Model):
    """Whether to leave out the call, whose arguments may be a megabyte."""

    brief: bool = optional()


class ApprovalQuery(PageQuery, BriefQuery):
    """Which approvals to list."""

    state: str = optional(description="One or more states, separated by commas.")
    checked: bool = optional(description="Only those that were, or were not, marked as checked.")

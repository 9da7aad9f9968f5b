"""Servers, APIs and key groups, with their status."""

from datetime import datetime
from functools import cache
from typing import Literal, NamedTuple

from pydantic import Field, create_model

from gateway.config.introspect import type_at
from gateway.protocol.jsonrpc import Json
from gateway.web.admin.models.base import Model, Owned, optional

BreakerState = Literal["closed", "open", "half_open"]


class AccountState(Model):
    """Whether an account at an upstream is connected."""

    connected: bool
    connected_at: datetime | None
    wanted_scopes: list[str] = Field(
        description="What the upstream has asked for. Connect again to grant it."
    )


class LastFailure(Model):
    """The latest call, listing or check that failed."""

    at: datetime
    reason: str


class Processes(Model):
    """A program's running processes, on all workers and nodes."""

    count: int
    memory_bytes: int | None = Field(description="Resident, with their own children's. Null except on Linux.")


class UpstreamStatus(Model):
    """The present state of a server or an API."""

    state: Literal[
        "healthy",
        "unchecked",
        "failing",
        "starting",
        "deferred",
        "unhealthy",
        "circuit_open",
        "paused",
        "disabled",
    ]
    reason: str | None
    detail: str
    tools: int
    held_tools: int
    last_failure: LastFailure | None
    last_answer_at: datetime | None
    processes: Processes | None
    breaker: BreakerState
    in_flight: int
    queued: int
    unmatched_tools: list[str]
    account: AccountState | None = Field(description="The gateway's own, with `per: gateway`.")
    needs_account: bool = Field(description="Whether its tools cannot be listed for lack of an account.")
    warning: str | None


class GroupStatus(Model):
    """A key group's keys and tools, and what its list costs."""

    keys: int
    tools: int
    listed: int
    tokens: int
    reason: str | None
    unmatched: list[str] = Field(description="Its patterns and tags that match nothing.")


class ObjectModels(NamedTuple):
    """The models of one kind of config object: as it is read, created and changed."""

    item: type[Model]
    new: type[Model]
    change: type[Model]


@cache
def object_models(section: str) -> ObjectModels:
    """Derived from the config's own model, so that a new setting needs no change here."""
    settings = type_at((section, ""))
    name, doc = settings.__name__, settings.__doc__
    given: Json = {key: (field.annotation, field) for key, field in settings.model_fields.items()}
    nullable: Json = {
        key: (field.annotation | None, optional() if field.is_required() else field)
        for key, field in settings.model_fields.items()
    }
    status = GroupStatus if section == "key_groups" else UpstreamStatus
    change_doc = "The fields to change. Null resets a field to its default."
    return ObjectModels(
        create_model(f"{name}Item", __base__=Owned, __doc__=doc, status=status, **given),
        create_model(f"New{name}", __base__=Model, __doc__=doc, name=str, **given),
        create_model(f"{name}Change", __base__=Model, __doc__=change_doc, name=(str, optional()), **nullable),
    )


class ConfigSchemas(Model):
    """The JSON Schema of each kind of object."""

    servers: Json
    apis: Json
    key_groups: Json

"""How a route says who may use it, and describes itself for the OpenAPI document.

    @api.post("/people")
    @Operation("Add a person", Person, body=NewPerson, statuses=(201,))
    async def add_person() -> ...

A route is for admins alone unless its `access` says otherwise:

    "auditor"   also auditors: it changes nothing, and makes no connection or call
    "everyone"  anyone who is logged in: the route itself must keep them to what is their own
    "public"    no credential is needed

The models only describe; the route still reads its request and builds its reply. Tests compare the two.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from gateway.policy.people import Role

View = TypeVar("View", bound=Callable[..., Any])
Access = Literal["admin", "auditor", "everyone", "public"]


@dataclass(frozen=True)
class Operation:
    """A decorator that attaches a summary, models and an access level to a view function."""

    summary: str
    reply: Any = None  # a model or any other type; None for no content
    body: type[BaseModel] | None = None
    query: type[BaseModel] | None = None
    statuses: tuple[int, ...] = (200,)
    media_type: str = "application/json"
    body_required: bool = True
    access: Access = "admin"

    def allows(self, role: Role | None) -> bool:
        return role == "admin" or self.access in ("everyone", "public", role)

    def __call__(self, view: View) -> View:
        vars(view)["operation"] = self
        return view


def operation_of(view: Callable[..., Any]) -> Operation:
    if "operation" not in vars(view):
        raise TypeError(f"the admin route {view.__qualname__} needs an @Operation decorator")
    found: Operation = vars(view)["operation"]
    return found

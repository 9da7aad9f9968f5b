"""What the models share."""

from functools import cache
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from gateway.web.admin.common import MAX_PAGE

Source = Literal["file", "console"]


class Model(BaseModel):
    """The base of the models. They are built only when the document is first asked for."""

    model_config = ConfigDict(defer_build=True)


def optional(**options: Any) -> Any:
    """A field that may be absent. Unlike `= None`, it does not say that null is its default."""
    return Field(default_factory=lambda: None, **options)


@cache
def list_of(item: Any) -> type[Model]:
    return create_model(f"{item.__name__}List", __base__=Model, items=list[item])


@cache
def page_of(item: Any) -> type[Model]:
    return create_model(f"{item.__name__}Page", __base__=Model, items=list[item], next_cursor=str | None)


class ErrorDetail(Model):
    """Why a request was refused."""

    code: str
    message: str
    fields: dict[str, str] = optional(description="The cause and the fix, for each refused field.")


class Error(Model):
    """The body of every error reply."""

    error: ErrorDetail


class LimitQuery(Model):
    """The most items to return."""

    limit: int = optional(ge=1, le=MAX_PAGE)


class PageQuery(LimitQuery):
    """Which page to return."""

    cursor: str = optional(description="The next_cursor of the previous page.")


class Owned(Model):
    """An object that belongs to the config file or to the console."""

    name: str
    source: Source
    file: str | None
    etag: str

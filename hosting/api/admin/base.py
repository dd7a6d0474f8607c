"""What the admin routes share: who may ask, paging, and shapes that are derived from the models."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from msgspec import UNSET, Meta, Struct, UnsetType
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.audit.origins import Channel, acting
from hosting.core.editing import field_of, type_of
from hosting.core.errors import ApiError, invalid, quoted
from hosting.transport.error_shapes import ErrorResponse
from hosting.transport.views import ApiView

ItemT = TypeVar("ItemT")

Limit = Annotated[int, Meta(ge=1, le=1000, description="The most items on a page.")]
Id = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00]*$")]


class PageQuery(Struct, forbid_unknown_fields=True):
    """Unknown parameters are refused, or a mistyped filter would return everything."""

    limit: Limit = 100
    after: Annotated[Id, Meta(description="The `last_id` of the page before.")] = 0


class NamedPageQuery(Struct, forbid_unknown_fields=True):
    """For items whose id is text."""

    limit: Limit = 100
    after: Annotated[Name, Meta(description="The `last_id` of the page before.")] = ""


class Page(Struct, Generic[ItemT]):
    data: list[ItemT]
    first_id: int | str | None
    last_id: int | str | None
    has_more: bool
    object: Literal["list"] = "list"


class Deleted(Struct):
    id: int | str
    deleted: bool = True


class AdminView(ApiView):
    http_method_names = ["get", "post", "put", "patch", "delete"]

    def dispatch(self, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as self._until_answered:
            return super().dispatch(*args, **kwargs)

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        if not (self.caller.key and self.caller.key.admin and self.caller.user.is_admin):
            message = "This needs the admin key of an admin. Make one with `russet keys create USER --admin`."
            raise ApiError(403, "permission_denied", message)
        self._until_answered.enter_context(
            acting(Channel.API, request, self.caller.user, via=self.caller.key.prefix)
        )

    def handle_exception(self, exc: Exception) -> ErrorResponse:  # type: ignore[override]
        if isinstance(exc, ValidationError):
            errors = exc.message_dict
            exc = invalid(
                next(iter(errors)), " ".join(f"`{at}`: {errors[at][0]}" for at in list(errors)[:10])
            )
        return super().handle_exception(exc)

    def page(
        self,
        rows: QuerySet[Any],
        query: PageQuery,
        describe: Callable[[Any], Any],
        *,
        newest_first: bool = False,
    ) -> Response:
        """By id, so that rows which come or go between two pages shift nothing."""
        if query.after:
            rows = rows.filter(pk__lt=query.after) if newest_first else rows.filter(pk__gt=query.after)
        found = rows.order_by("-pk" if newest_first else "pk")[: query.limit + 1]
        return page_of([describe(row) for row in found], query.limit)


def page_of(remaining: Sequence[Any], limit: int) -> Response:
    """The first of these items, each of which has an `id`."""
    items = list(remaining[:limit])
    first, last = (items[0].id, items[-1].id) if items else (None, None)
    return reply(Page(items, first, last, has_more=len(remaining) > limit))


def reply(value: Any) -> Response:
    return Response(msgspec.to_builtins(value), headers={"cache-control": "no-store"})


def found(row: ItemT | None, kind: str, name: object) -> ItemT:
    if row is None:
        plural = f"{kind}es" if kind.endswith(("s", "ch")) else f"{kind}s"
        message = f"There is no {kind} {quoted(str(name))}. `GET /v1/admin/{plural}` lists them."
        raise ApiError(404, "not_found", message)
    return row


def delete(row: Model) -> Response:
    answer = Deleted(row.pk)
    row.delete()
    return reply(answer)


def row_shape(name: str, model: type[Model], fields: Iterable[str], **others: Any) -> Any:
    """How a row is described: these fields of its model, and others with their types."""
    return msgspec.defstruct(name, [*(_types(model, ("id", *fields)) | others).items()])


def body_shape(name: str, model: type[Model], fields: Iterable[str], **others: Any) -> Any:
    """For OpenAPI alone: `hosting.core.editing` reads the body, as it does a configuration file."""
    types = _types(model, fields) | others
    optional = [(key, kind | UnsetType | None, UNSET) for key, kind in types.items()]
    return msgspec.defstruct(name, optional, forbid_unknown_fields=True)


def _types(model: type[Model], names: Iterable[str]) -> dict[str, Any]:
    fields = [field_of(model, name) for name in names]
    return {field.name: type_of(field) | None if field.null else type_of(field) for field in fields}

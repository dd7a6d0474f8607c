"""`/v1/admin/aliases`."""

from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct
from rest_framework.request import Request
from rest_framework.response import Response

from hosting.api.admin.base import AdminView, Deleted, NamedPageQuery, Page, found, page_of, reply
from hosting.catalog.aliases import Targets, all_aliases, edit_alias, remove_alias
from hosting.records.sides import USUAL_HOURS, Side, sides_of
from hosting.transport.operations import Operation


class AdminAlias(Struct):
    id: str
    targets: Annotated[Targets, Meta(description="Each model's weight.")]


class ComparedAlias(AdminAlias):
    sides: list[Side]


class AliasFields(Struct, forbid_unknown_fields=True):
    targets: Targets
    forget: Annotated[bool, Meta(description="Its former models no longer give access to it.")] = False


class SidesQuery(Struct, forbid_unknown_fields=True):
    hours: Annotated[int, Meta(ge=1, le=24 * 90, description="How far back to compare.")] = USUAL_HOURS


class AliasesView(AdminView):
    operations = {"get": Operation("listAliases", "List aliases", Page[AdminAlias], query=NamedPageQuery)}

    def get(self, request: Request) -> Response:
        query = self.query(NamedPageQuery)
        aliases = [AdminAlias(*each) for each in sorted(all_aliases().items()) if each[0] > query.after]
        return page_of(aliases, query.limit)


class AliasView(AdminView):
    operations = {
        "get": Operation("getAlias", "Compare an alias's models", ComparedAlias, query=SidesQuery),
        "put": Operation("setAlias", "Make, move or share an alias", AdminAlias, AliasFields),
        "delete": Operation("removeAlias", "Remove an alias", Deleted),
    }

    def get(self, request: Request, name: str) -> Response:
        targets, period = _find(name), timedelta(hours=self.query(SidesQuery).hours)
        return reply(ComparedAlias(name, targets, sides_of(name, targets, period)))

    def put(self, request: Request, name: str) -> Response:
        edit_alias(name, self.body())
        return reply(AdminAlias(name, _find(name)))

    def delete(self, request: Request, name: str) -> Response:
        _find(name)
        remove_alias(name)
        return reply(Deleted(name))


def _find(name: str) -> Targets:
    return found(all_aliases().get(name), "alias", name)

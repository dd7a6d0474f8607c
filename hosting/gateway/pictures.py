"""Keeps from a job the pictures that no runner could show, which spares their bytes the journey."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from hosting.core.errors import ApiError
from hosting.gateway.dialect import ValidRequest
from inference import pictures
from inference.jobs import Chat
from inference.problems import JobError
from inference.status import HostStatus

_NO_WORKER = "No host can read pictures, which takes the extra russet[full]."


def none_reads_pictures(hosts: Sequence[HostStatus]) -> bool:
    """With no host at all there is no telling."""
    return bool(hosts) and all("pictures" not in host.capabilities for host in hosts)


def screen_pictures(
    request: ValidRequest, kind: str, hosts: Callable[[], Sequence[HostStatus]]
) -> ValidRequest:
    chat = request.input
    if not isinstance(chat, Chat) or not pictures.pictures_of(chat):
        return request
    blind = pictures.text_only(request.model) if kind == "text" else None
    # With only such hosts, a history is still answered. For a new picture, routing says what to install.
    unserved = _NO_WORKER if none_reads_pictures(hosts()) and not pictures.in_last_user_turn(chat) else None
    surplus = pictures.too_many(chat)
    try:
        chat, notes = pictures.sift(chat, lambda each: blind or each.fault or surplus(each) or unserved)
    except JobError as error:
        code = "unsupported_parameter" if blind else error.problem.code
        raise ApiError(400, code, error.problem.message, error.problem.param) from None
    return replace(request, input=chat, notes=(*request.notes, *notes))

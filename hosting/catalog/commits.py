"""Asks the hub which commit a source names.

A model's rules run while edits are locked, and on SQLite no request is admitted meanwhile. So whoever edits
a model asks first, with `asked_ahead`, and the rules then find the answers waiting.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from inference import checkpoints
from inference.checkpoints import SourceError
from inference.jobs import NO_DRAFT

_answers: ContextVar[dict[str, str | SourceError] | None] = ContextVar("commits", default=None)


@contextmanager
def asked_ahead(sources: Iterable[object]) -> Iterator[None]:
    """Takes values as an admin gave them. What is wrong with one is reported by the rules."""
    answers = dict(_answers.get() or {})
    for given in sources:
        with suppress(SourceError):
            source = checkpoints.normalise_source(given) if isinstance(given, str) else NO_DRAFT
            if is_on_hub(source) and source not in answers:
                answers[source] = _ask(source)
    token = _answers.set(answers)
    try:
        yield
    finally:
        _answers.reset(token)


def commit_of(source: str, *, must_exist: bool = False) -> str:
    """Empty if this machine cannot find out. Raises SourceError if the hub has no such revision."""
    answers = _answers.get() or {}
    answer = answers[source] if source in answers else _ask(source)
    if isinstance(answer, checkpoints.UnknownRepositoryError) and not must_exist:
        return ""
    if isinstance(answer, SourceError):
        raise answer
    return answer


def is_on_hub(source: str) -> bool:
    return source not in ("", NO_DRAFT) and not checkpoints.is_folder(source)


def _ask(source: str) -> str | SourceError:
    try:
        return checkpoints.newest_commit(source)
    except checkpoints.UnknownRevisionError as error:
        return error
    except checkpoints.UnknownRepositoryError as error:
        return checkpoints.cached_commit(source) or error
    except SourceError:  # A worker may have the network that this machine lacks.
        return checkpoints.cached_commit(source)

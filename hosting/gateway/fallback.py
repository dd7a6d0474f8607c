"""Chooses the model to which a request goes when the one that has it cannot answer. These hold:

- Admission has made one route for each model that this caller may use and that can take the request, so
  nothing here can lead anywhere else.
- A model's fallbacks become due when it fails for a cause that it lists. They are tried in order, and one
  that fails for any cause gives way to the next. Its own fallbacks join the end of the queue.
- Each model is tried once, so lists that name each other make no circle. The exception is a model that was
  left only for being busy: when all others have failed, the request goes back to wait for it, and stays.
"""

from collections.abc import Sequence, Set
from typing import NamedTuple

from hosting.catalog.prices import Prices
from hosting.core.errors import ApiError
from hosting.gateway.reply import Reply
from hosting.records.models import Request
from inference.chains import Digests
from inference.jobs import Job
from inference.upstream.service import Service

# A full queue, or a service's rate limit, is both: the model is busy, and cannot be had at any wait.
_CAUSES = {
    "context_length_exceeded": ("context",),
    "unavailable": ("unavailable",),
    "upstream_error": ("unavailable",),
    "overloaded": ("busy", "unavailable"),
    "rate_limit_exceeded": ("busy", "unavailable"),
}


class Route(NamedTuple):
    """One model's way to answer a request."""

    job: Job
    service: Service | None = None  # For an outside model.
    revision: str = ""
    notes: tuple[str, ...] = ()
    fallbacks: Sequence[str] = ()
    fallback_on: Set[str] = frozenset()
    fallback_wait: float = 0
    prices: Prices = Prices()
    digests: Digests | None = None  # Of its prompt, by which a cache miss is explained.

    @property
    def name(self) -> str:
        return self.job.model.name


class Fallbacks:
    def __init__(self, routes: Sequence[Route]) -> None:
        self.first = self.route = routes[0]
        self._reason = ""  # Why the first model was left.
        self._notes: list[str] = []  # For the record: why each was.
        self._untried = {route.name: route for route in routes[1:]}
        self._due: list[str] = []
        self._left_busy: Route | None = None
        self._errors: list[ApiError] = []

    @property
    def are_left(self) -> bool:
        return bool(self._left_busy or self._next(self.route.fallback_on))

    @property
    def busy_seconds(self) -> float | None:
        """How long the request waits for its present model, if not for good. Flex work is meant to wait."""
        if self.route.job.flex or not self._next({"busy"}):
            return None
        return next((x.fallback_wait for x in (self.route, self.first) if "busy" in x.fallback_on), None)

    def cover(self, cause: str) -> bool:
        return bool(self._left_busy or self._next({cause}))

    def move_on(self, error: ApiError | None) -> bool:
        """After an error or, with None, a wait. Returns whether there is another `route`."""
        left = self.route
        causes = [x for x in (_CAUSES.get(error.code, ()) if error else ["busy"]) if x in left.fallback_on]
        if names := self._next(set(causes)):
            self.route, self._due = self._untried.pop(names[0]), names[1:]
        elif self._left_busy:
            self.route = self._left_busy
            self.close()
        else:
            return False
        self._reason = self._reason or causes[0]
        if error:
            self._errors.append(error)
        else:
            self._left_busy = self._left_busy or left
        why = f"could not answer ({error.code}). {error.message}" if error else "was busy for too long."
        self._notes.append(f"The request went on to {self.route.name}, since {left.name} {why}")
        return True

    def start_afresh(self, record: Request, reply: Reply) -> None:
        """Puts the present model in the place of all that they hold of the one before."""
        route, is_first = self.route, self.route is self.first
        record.model, record.revision, record.worker, record.queue_ms = route.name, route.revision, "", None
        record.fallback_from, record.fallback_reason = (
            ("", "") if is_first else (self.first.name, self._reason)
        )
        record.notes = list(route.notes)
        record.add_notes(self._notes)
        reply.fallback = "" if is_first else route.name
        reply.accepted, reply.usage, reply.echo, reply.cached_tokens = None, None, None, 0

    def close(self) -> None:
        """The request stays with its present model from now on."""
        self._untried, self._due, self._left_busy = {}, [], None

    def error_to_tell(self, last: ApiError) -> ApiError:
        """The client can act only on the model that it named, or on the longest context that there is."""
        if self.route is self.first or not self._errors:
            return last
        error = self._errors[0]
        if error.overflow and last.overflow:
            return last if last.overflow.limit > error.overflow.limit else error
        error.message += f" Its fallback {self.route.name!r} failed too. {last.message}"
        return error

    def _next(self, causes: Set[str]) -> list[str]:
        own = self.route.fallbacks if causes & self.route.fallback_on else ()
        return [name for name in dict.fromkeys([*self._due, *own]) if name in self._untried]

"""What a running request holds of its caller's budgets, so that one request at most passes a budget.

- A request never uses more tokens, or more money, than its record reserves, but for the token that closes a
  choice which is cut short. A prompt is reserved at its full price, since nobody knows how much is cached.
- It is admitted, and may reserve more, only while what is spent and all other requests' reservations stay
  under every budget. So whichever request reserved last is the only one that can pass a budget.
- Most replies are far shorter than they may be. So a request starts with a small reservation, and asks for
  more when that runs out. Near the end of a budget it takes all that it may need at once, so that others are
  refused at the start and not midway.
- A reply that cannot be stopped midway is reserved whole, and never asks for more. An outside model may spend
  its whole token limit on reasoning that it does not show. A transcript has no way to say that it was cut.
- A request that must wait for more gives back what it has not used, so two never wait for each other.
- A list of prompts is one request. Each prompt has a reservation, and none counts against another.
"""

import math
from collections.abc import Sequence

from django.db import transaction

from hosting.accounts.callers import Caller
from hosting.catalog.prices import Prices
from hosting.gateway.fallback import Route
from hosting.gateway.limits import may_reserve_more
from hosting.gateway.reply import Reply
from hosting.records.budgets import MONEY, Amount
from hosting.records.closing import Used
from hosting.records.models import Request
from inference.estimates import likely_prompt_tokens
from inference.events import Accepted, Event, Step
from inference.jobs import Embed, Rerank, Transcribe

FIRST_REPLY_TOKENS = 1024  # For each choice.
# In large steps, so that the rest of a budget finishes some long replies and does not half finish them all.
GROWTH = 4
# A budget is near its end when it has room for fewer than this many such replies.
NEAR_THE_END = 4
# With this and a quarter added to a prompt's estimate, few requests must reserve again once it is counted.
TEMPLATE_TOKENS = 256
# For each choice of an outside model, unless its request asks for fewer or its context is said to be longer.
LONGEST_OUTSIDE_REPLY = 131_072
STEPS_AT_ONCE = 64  # Are checked together, since a check costs as much as the rest of a token's way.


class Reservation:
    def __init__(self, caller: Caller, record: Request, route: Route, context: int | None) -> None:
        self._caller = caller
        self._record = record
        self._own_ids: Sequence[str] = ()
        self._has_cost_budget = any(MONEY.limits(holder, 1) for holder in caller.limit_holders)
        self._plan_for(route, context)

    def _plan_for(self, route: Route, context: int | None) -> None:
        job, self._is_outside = route.job, bool(route.service)
        self._prices = route.prices if self._has_cost_budget else Prices()
        self._is_speech = isinstance(job.input, Transcribe)
        self._likely_prompt = likely_prompt_tokens(job.input, None if route.service else context)
        longest = 0 if isinstance(job.input, Embed | Rerank) else job.max_tokens
        self._longest_reply = math.inf if longest is None else job.choices * longest
        first = (
            max(LONGEST_OUTSIDE_REPLY, job.model.context_limit or 0) if route.service else FIRST_REPLY_TOKENS
        )
        self._reply_tokens = self._at_most(job.choices * first)  # Reserved at first.
        self._covered_steps = 0  # So many more are known to need no further reservation.

    @property
    def likely(self) -> Amount:
        return self._amount(self._likely_prompt, self._reply_tokens)

    def open(self, free: Amount, own_ids: Sequence[str]) -> None:
        """At admission, with the least that any budget has left, and all the records of its request."""
        self._own_ids = own_ids
        prompt = self._likely_prompt
        room = free.tokens - prompt  # For the reply.
        if token_cost := self._prices.most(0, 1):
            room = min(room, (free.cost - self._prices.most(prompt, 0)) / token_cost)
        if room < NEAR_THE_END * self._reply_tokens and not self._is_outside:
            self._reply_tokens = self._at_most(int(max(room + prompt, self._reply_tokens)))
        else:
            prompt += prompt // 4 + TEMPLATE_TOKENS
        self._hold(self._amount(prompt, self._reply_tokens))

    def move_to(self, route: Route) -> Amount | None:
        """For a fallback. Returns what to reserve before it is asked, unless the reservation covers that."""
        self._plan_for(route, None)
        tokens, cost = wanted = self.likely
        # A local model's tokens can wait until its runner has counted the prompt.
        lacks_tokens = self._is_outside and tokens > self._record.reserved_tokens
        return wanted if lacks_tokens or cost > self._record.reserved_cost else None

    def wanted(self, event: Event, reply: Reply) -> Amount | None:
        """What to reserve before this event is taken, unless the record's reservation covers it."""
        if self._covered_steps and isinstance(event, Step):
            self._covered_steps -= 1
            return None
        if self._is_outside or not isinstance(event, Accepted | Step):
            return None
        if self._is_speech and isinstance(event, Accepted):  # Speech has fewer tokens of text than of sound.
            self._reply_tokens = self._longest_reply = event.prompt_tokens
        written = reply.completion_tokens
        if isinstance(event, Accepted):
            prompt, needed = event.prompt_tokens, self._reply_tokens
        else:
            prompt, needed = reply.prompt_tokens, self._at_most(written + 1)
        self._covered_steps = (
            STEPS_AT_ONCE if self._covers(prompt, self._at_most(written + 1 + STEPS_AT_ONCE)) else 0
        )
        if self._covers(prompt, needed):
            return None
        return self._amount(prompt, self._at_most(max(GROWTH * written, self._reply_tokens)))

    @transaction.atomic
    def extend(self, wanted: Amount, used: Used) -> bool:
        """On a database thread. Raises ApiError if a budget is spent."""
        is_granted = may_reserve_more(self._caller, self._own_ids, wanted)
        self._hold(wanted if is_granted else Amount(used.prompt_tokens + used.completion_tokens, used.cost))
        Request.objects.filter(pk=self._record.pk, status=Request.Status.RUNNING).update(
            reserved_tokens=self._record.reserved_tokens,
            reserved_cost=self._record.reserved_cost,
            **used._asdict(),
        )
        return is_granted

    def _amount(self, prompt_tokens: int, reply_tokens: int) -> Amount:
        return Amount(prompt_tokens + reply_tokens, self._prices.most(prompt_tokens, reply_tokens))

    def _covers(self, prompt_tokens: int, reply_tokens: int) -> bool:
        tokens, cost = self._amount(prompt_tokens, reply_tokens)
        return tokens <= self._record.reserved_tokens and cost <= self._record.reserved_cost

    def _hold(self, amount: Amount) -> None:
        self._covered_steps = 0
        self._record.reserved_tokens, self._record.reserved_cost = int(amount.tokens), amount.cost

    def _at_most(self, reply_tokens: int) -> int:
        return int(min(reply_tokens, self._longest_reply))

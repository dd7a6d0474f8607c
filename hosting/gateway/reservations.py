"""What a running request holds of its caller's token budgets, so that one request at most passes a budget.

- A request never uses more tokens than its record reserves.
- It is admitted, and may reserve more, only while the spent tokens and all other requests' reservations stay
  under every budget. So whichever request reserved last is the only one that can pass a budget.
- Most replies are far shorter than they may be. So a request starts with a small reservation, and asks for
  more when that runs out. Near the end of a budget it takes all that it may need at once, so that others are
  refused at the start and not midway.
- A request that must wait for more gives back what it has not used, so two never wait for each other.
"""

from django.db import transaction

from hosting.accounts.callers import Caller
from hosting.gateway.limits import may_reserve_more
from hosting.records.models import Request
from inference.estimates import likely_prompt_tokens
from inference.jobs import Embed, Job, Rerank

FIRST_REPLY_TOKENS = 1024  # For each choice.
# In large steps, so that the rest of a budget finishes some long replies and does not half finish them all.
GROWTH = 4
# A budget is near its end when it has room for fewer than this many such replies.
NEAR_THE_END = 4
# With this and a quarter added to a prompt's estimate, few requests must reserve again once it is counted.
TEMPLATE_TOKENS = 256


class Reservation:
    def __init__(self, caller: Caller, job: Job, record: Request, context: int | None) -> None:
        self._caller = caller
        self._record = record
        self._likely_prompt = likely_prompt_tokens(job.input, context)
        longest = 0 if isinstance(job.input, Embed | Rerank) else job.max_tokens
        self._longest_reply = None if longest is None else job.choices * longest
        self.reply_tokens = self._at_most(job.choices * FIRST_REPLY_TOKENS)  # Reserved at first.

    @property
    def likely_tokens(self) -> int:
        return self._likely_prompt + self.reply_tokens

    def open(self, free: int) -> None:
        """At admission. `free` is the least that any of the budgets has left."""
        if free - self._likely_prompt < NEAR_THE_END * self.reply_tokens:
            self.reply_tokens = self._at_most(max(free, self.reply_tokens))
            self._record.reserved_tokens = self.likely_tokens
        else:
            self._record.reserved_tokens = self.likely_tokens + self._likely_prompt // 4 + TEMPLATE_TOKENS

    def size_for(self, prompt_tokens: int, completion_tokens: int) -> int:
        return prompt_tokens + self._at_most(max(GROWTH * completion_tokens, self.reply_tokens))

    @transaction.atomic
    def extend(self, wanted: int, prompt_tokens: int, completion_tokens: int) -> bool:
        """On a database thread, with the tokens used so far. Raises ApiError if a budget is spent."""
        is_granted = may_reserve_more(self._caller, self._record.pk)
        self._record.reserved_tokens = wanted if is_granted else prompt_tokens + completion_tokens
        Request.objects.filter(pk=self._record.pk, status=Request.Status.RUNNING).update(
            reserved_tokens=self._record.reserved_tokens,
            prompt_tokens=prompt_tokens,
            completion_tokens=completion_tokens,
        )
        return is_granted

    def _at_most(self, reply_tokens: int) -> int:
        return reply_tokens if self._longest_reply is None else min(reply_tokens, self._longest_reply)

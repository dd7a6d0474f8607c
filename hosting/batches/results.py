"""Saves lines' results, in the same transaction that closes their records and adds up their usage.

That is what makes a line answered once and charged once, whenever a process dies: either both are there or
neither is, and a line without a result is run again. An attempt costs nothing if its line will run again.
Otherwise it is charged what it used, also if it failed or was cancelled.

An answer that would pass its owner's quota is not kept, and its line fails. Errors are always kept, since
they are small and every line needs a result.
"""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
from django.db import transaction
from django.db.models import QuerySet

from hosting.batches import files
from hosting.batches.lifecycle import held
from hosting.batches.lines import Line
from hosting.batches.models import Batch, Chunk, File
from hosting.core.errors import ApiError
from hosting.core.sql import Table
from hosting.dialects.replies import reasoning_tokens
from hosting.gateway.generation import Generation, Status
from hosting.gateway.outcome import outcomes_of
from hosting.gateway.refusals import new_request_id
from hosting.records.closing import close_records
from hosting.records.models import storable
from hosting.transport.error_shapes import openai_error

_BATCHES, _FILES = Table(Batch), Table(File)


@dataclass
class Attempt:
    """One try at a line. It may end before it has any generation, and without a result."""

    line: Line
    generations: list[Generation] = field(default_factory=list)
    result: bytes = b""
    succeeded: bool = False
    error: ApiError | None = None
    is_last: bool = False  # Its batch is ending, so the line will not run again even without a result.
    likely_bytes: int = 0  # Of its result and the uploads that it names, until it has a result.

    @property
    def reason(self) -> str:
        return storable(f"Line {self.line.number}: {self.error.message}") if self.error else ""

    def answer(self, reply: msgspec.Struct) -> None:
        self._respond(200, reply, None, self._first_id())
        self.succeeded = True

    def fail(self, error: ApiError) -> None:
        self.succeeded, self.error = False, error
        request_id = error.headers.get("x-request-id") or self._first_id()  # Of the prompt that failed.
        self._respond(
            error.status, openai_error(error), {"code": error.code, "message": self.reason}, request_id
        )

    def leave_unanswered(self, code: str, message: str) -> None:
        self._write(None, {"code": code, "message": message})

    def _first_id(self) -> str:
        return self.generations[0].record.pk if self.generations else new_request_id()

    def _respond(self, status: int, body: msgspec.Struct, error: object, request_id: str) -> None:
        self._write({"status_code": status, "request_id": request_id, "body": body}, error)

    def _write(self, response: object, error: object) -> None:
        custom_id = msgspec.Raw(json.dumps(self.line.custom_id))  # It may hold half a surrogate pair.
        names = {"id": f"batch_req_{secrets.token_hex(12)}", "custom_id": custom_id}
        self.result = msgspec.json.encode(names | {"response": response, "error": error}) + b"\n"


def answered_lines(batch: Batch) -> QuerySet[Chunk, int]:
    return Chunk.objects.filter(file__in=batch.result_file_ids).values_list("number", flat=True)


@transaction.atomic
def save(batch: Batch, attempts: Sequence[Attempt]) -> bool:
    """Safe to repeat. Says whether the batch is still this run's; if not, only the records are closed."""
    is_held = bool(held(batch).select_for_update().values_list("pk"))
    saved = set(answered_lines(batch).filter(number__in=[each.line.number for each in attempts]))
    new = [each for each in attempts if is_held and each.result and each.line.number not in saved]
    _keep_within_quota(batch, [each for each in new if each.succeeded])
    answers, errors = [each for each in new if each.succeeded], [each for each in new if not each.succeeded]
    _append(batch.output_file_id, answers)
    _append(batch.error_file_id, errors)
    if reason := next((each.reason for each in errors if each.error), ""):
        held(batch).filter(first_error="").update(first_error=reason)
    cut_short = [each for each in attempts if is_held and each.is_last and not each.result]
    charged = [generation for each in (*new, *cut_short) for generation in each.generations]
    if new or cut_short:
        _count(batch, len(answers), len(errors), charged)
    generations = [generation for each in attempts for generation in each.generations]
    for generation in set(generations) - set(charged):
        _waive(generation)
    if generations:
        close_records(outcomes_of(generations))
    return is_held


def _keep_within_quota(batch: Batch, answers: list[Attempt]) -> None:
    room = files.QUOTA_BYTES - files.kept_by(batch.user_id)[0] if answers else 0
    for answer in answers:
        if len(answer.result) > room:
            answer.fail(files.over_quota())
        room -= len(answer.result)


def _append(file_id: str, attempts: list[Attempt]) -> None:
    if attempts:
        Chunk.objects.bulk_create(
            Chunk(file_id=file_id, number=each.line.number, data=each.result) for each in attempts
        )
        _FILES.increase({"size": sum(len(each.result) for each in attempts)}, id=file_id)


def _count(batch: Batch, completed: int, failed: int, charged: list[Generation]) -> None:
    counts = {
        "completed": completed,
        "failed": failed,
        "reasoning_tokens": sum(reasoning_tokens(each.reply) for each in charged),
    }
    for name in ("prompt_tokens", "cached_tokens", "completion_tokens"):
        counts[name] = sum(getattr(each.record, name) for each in charged)
    _BATCHES.increase(counts, id=batch.pk)


def _waive(generation: Generation) -> None:
    record = generation.record
    record.prompt_tokens = record.cached_tokens = record.completion_tokens = 0
    record.cost = 0
    if record.status == Status.COMPLETED:
        record.status, record.finish_reason = Status.CANCELLED, ""

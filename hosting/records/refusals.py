"""Saves refusals, and bounds how many are kept.

Anyone can be refused, as often as they like, so only the newest are kept. Each user has their own room,
which no flood by another can take. Callers with no known key share one, and an address can take a tenth.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet

from hosting.accounts.models import ApiKey, User
from hosting.records.models import Refusal
from hosting.records.signals import announce, requests_refused

KEPT_PER_USER = 10_000
KEPT_WITHOUT_USER = 10_000
KEPT_PER_ADDRESS = 1000  # Of those without a user.


class Unsaved(NamedTuple):
    refusal: Refusal
    key_digest: str  # Of a key that was turned away. If it is only revoked or expired, it tells whose it was.


@transaction.atomic
def save_refusals(batch: Sequence[Unsaved], counts: Mapping[tuple[datetime, str], int]) -> None:
    """`counts` are by minute and code, and include any refusals that a flood has pushed out of the batch."""
    owners = dict(
        ApiKey.objects.filter(digest__in={digest for _, digest in batch}).values_list("digest", "user")
    )
    named = User.objects.filter(pk__in={refusal.user_id for refusal, _ in batch})
    users = {None, *named.values_list("pk", flat=True)}  # Less any who were deleted or erased meanwhile.
    batch = [unsaved for unsaved in batch if unsaved.refusal.user_id in users]
    for refusal, digest in batch:
        refusal.user_id = refusal.user_id or owners.get(digest)
    refusals = Refusal.objects.bulk_create((refusal for refusal, _ in batch), ignore_conflicts=True)

    for address in {refusal.address for refusal in refusals if refusal.user_id is None}:
        _keep_newest(KEPT_PER_ADDRESS, Refusal.objects.filter(user=None, address=address))
    for user in {refusal.user_id for refusal in refusals}:
        _keep_newest(KEPT_PER_USER if user else KEPT_WITHOUT_USER, Refusal.objects.filter(user=user))
    announce(requests_refused, Refusal, counts=counts)


def _keep_newest(count: int, refusals: QuerySet[Refusal]) -> None:
    refusals.filter(
        created_at__lte=refusals.order_by("-created_at").values("created_at")[count : count + 1]
    ).delete()

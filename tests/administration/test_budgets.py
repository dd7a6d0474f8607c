"""What running requests reserve of a budget."""

import pytest

from hosting.accounts.callers import Caller
from hosting.accounts.models import User
from hosting.catalog.models import ServedModel
from hosting.core.errors import ApiError


def caller_with(budget):
    return Caller(User.objects.create_user("ada", token_budget=budget))


def test_every_choice_is_reserved_for_however_short_the_context(cast, admit):
    ServedModel.objects.update(context_limit=256)
    admit(caller := caller_with(1000), n=16, max_tokens=200)
    with pytest.raises(ApiError, match="running requests may need them"):
        admit(caller)


def test_lines_leave_half_of_a_budget_to_their_owner(cast, admit):
    owner = caller_with(3000)
    lines = Caller(owner.user, in_batch=True)
    held = [admit(lines, max_tokens=200).reserved_tokens for _ in range(3)]
    with pytest.raises(ApiError, match="running requests may need them"):
        admit(lines, max_tokens=200)
    assert sum(held) <= 1500
    assert admit(owner, max_tokens=200).status == "running"

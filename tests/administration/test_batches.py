"""Other people's batches, through the admin API and the command line."""

import pytest
from django.core.management import CommandError

from hosting.accounts.callers import identify
from hosting.audit.models import Entry
from hosting.batches import files, lifecycle
from hosting.batches.models import File
from tests.batches.support import CHAT


@pytest.fixture
def batches(cast):
    caller = identify(cast.secrets["member"])
    file = files.begin(caller, File.Purpose.BATCH, "private.jsonl")
    File.objects.update(is_whole=True)
    return [lifecycle.create(caller, file, CHAT, {"private": "too"}) for _ in range(2)]


def test_the_admin_api_lists_and_cancels_batches_without_their_contents(api, cast, batches):
    older, newer = batches
    assert api("GET", "batches", secret=cast.secrets["member"])[0] == 403
    _, page = api("GET", "batches?limit=1")
    assert [(each["id"], each["user"], each["team"]) for each in page["data"]] == [
        (newer.pk, "member", "research")
    ]
    assert "private" not in str(page)
    assert api("GET", f"batches?after={page['last_id']}")[1]["last_id"] == older.pk
    assert [api("POST", f"batches/{older.pk}/cancel")[1]["status"] for _ in range(2)] == ["cancelling"] * 2
    assert Entry.objects.get(kind="batch").target == older.pk
    assert api("POST", "batches/absent/cancel")[0] == 404


def test_the_command_lists_and_cancels_batches(russet, batches):
    assert russet("batches", "cancel", batches[1].pk) == f"{batches[1]}: cancelling\n"
    assert russet("batches", "list").splitlines()[1].split()[1:4] == ["member", "research", "cancelling"]
    with pytest.raises(CommandError, match="russet batches list"):
        russet("batches", "cancel", "absent")

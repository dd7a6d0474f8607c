"""Pruning a real cache, which the hub's own client shares."""

import huggingface_hub
import pytest

from hosting.audit.models import Entry
from hosting.catalog.models import ServedModel
from inference import hub_cache
from inference.checkpoints import fetch_model, find_local
from tests.administration.conftest import russet
from tests.host.test_downloads import FIRST, SECOND, SHARD_BYTES, cut, hub
from tests.support.deployment import host_settings
from tests.support.hub import COMMIT, REPO

__all__ = ["hub", "russet"]


def prune(*commits, dry_run=False):
    return hub_cache.prune(host_settings(), [(REPO, commit) for commit in commits], dry_run=dry_run)


def files(hub):
    return {str(path): path.read_bytes() for path in hub.repository.rglob("*") if path.is_file()}


def test_a_download_goes_whole_and_a_dry_run_only_counts_it(hub):
    fetch_model(REPO)
    before, size = files(hub), 2 * SHARD_BYTES + 2
    dry = prune(COMMIT, dry_run=True)
    assert (dry.pruned_bytes, dry.models) == (size, (hub_cache.Stored(REPO, COMMIT, size, by_russet=True),))
    assert files(hub) == before
    assert (prune(COMMIT).pruned_bytes, hub.repository.exists()) == (size, False)


def test_a_download_that_was_cut_goes_too(hub):
    cut(hub)
    assert prune(COMMIT).pruned_bytes >= SHARD_BYTES // 2
    assert not hub.repository.exists()


def test_what_somebody_else_downloaded_stays_although_russet_used_it(hub):
    huggingface_hub.snapshot_download(REPO)
    before = files(hub)
    fetch_model(REPO)
    assert [each.by_russet for each in prune(COMMIT).models] == [False]
    assert files(hub) == before


def test_only_russets_part_of_a_snapshot_goes(hub):
    huggingface_hub.snapshot_download(REPO, allow_patterns=[FIRST])
    folder = fetch_model(REPO)
    (folder / "notes.txt").write_text("mine")
    assert prune(COMMIT).pruned_bytes == SHARD_BYTES + 2
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {
        FIRST: hub.files[FIRST],
        "notes.txt": b"mine",
    }


def test_content_that_two_commits_share_goes_with_the_last(hub):
    fetch_model(f"{REPO}@{COMMIT}")
    newer = hub.push(hub.files | {SECOND: b"other"})
    folder = fetch_model(f"{REPO}@{newer}")
    assert prune(COMMIT).pruned_bytes == SHARD_BYTES
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == hub.files
    assert (prune(newer).models, hub.repository.exists()) == ((), False)


def test_a_repository_that_is_being_written_to_is_left_alone(hub):
    fetch_model(REPO)
    with hub_cache.downloading(REPO, COMMIT, (), ()):
        assert prune(COMMIT).pruned_bytes == 0
    assert find_local(REPO)


def test_a_ledger_cannot_name_a_file_outside_its_repository(hub, tmp_path):
    fetch_model(REPO)
    (outside := tmp_path / "precious").write_text("mine")
    with (hub.repository / hub_cache.LEDGER).open("a") as ledger:
        ledger.write(f"{COMMIT} blobs/../../precious\n{COMMIT} {outside}\n")
    prune(COMMIT)
    assert outside.exists()


@pytest.mark.parametrize("field", ["source", "adapter", "draft"])
@pytest.mark.parametrize("source", [REPO, f"{REPO}@{COMMIT}", "Team/Model", "its folder"])
def test_the_command_keeps_what_a_model_uses_in_any_way(hub, russet, field, source):
    folder = fetch_model(REPO)
    fields = {"source": "/elsewhere", field: str(folder) if source == "its folder" else source}
    [model] = ServedModel.objects.bulk_create([ServedModel(name="m", **fields)])
    assert russet("models", "prune") == "Freed 0 bytes.\n"
    model.delete()
    assert "Would free 195.3 KB" in russet("models", "prune", "--dry-run")
    assert "no model" in russet("workers", "disks")
    assert "Freed 195.3 KB" in russet("models", "prune")
    assert (find_local(REPO), Entry.objects.filter(action="prune").count()) == (None, 1)

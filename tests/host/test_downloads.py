"""Downloads from a hub on loopback that refuses, cuts and stalls."""

import random
import shutil
import time

import pytest
from huggingface_hub.utils import WeakFileLock

from inference.checkpoints import (
    SourceError,
    cached_commit,
    fetch_headers,
    fetch_model,
    newest_commit,
    normalise_source,
)
from inference.events import Done
from inference.jobs import ModelSpec
from tests.host.client import hosting
from tests.support.hub import COMMIT, REPO, Hub
from tests.support.waiting import eventually_async

SHARD_BYTES = 100_000
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    files = {"config.json": b"{}"} | {
        name: random.Random(name).randbytes(SHARD_BYTES) for name in (FIRST, SECOND)
    }
    with Hub(files) as hub:
        hub.stand_in(monkeypatch, tmp_path)
        hub.repository = tmp_path / "models--team--model"
        hub.blobs = hub.repository / "blobs"
        yield hub


def assert_fetched_whole(hub):
    assert {path.name: path.read_bytes() for path in fetch_model(REPO).iterdir()} == hub.files
    assert not list(hub.blobs.glob("*.incomplete"))


def cut(hub):
    hub.weights_quota = SHARD_BYTES // 2
    with pytest.raises(SourceError, match="Cannot download team/model"):
        fetch_model(REPO)
    hub.weights_quota = float("inf")


def test_a_cut_download_resumes_and_a_whole_one_asks_nobody(hub):
    cut(hub)
    assert_fetched_whole(hub)
    assert hub.weights_sent == 2 * SHARD_BYTES
    hub.refusal = (500, "", "/")
    assert_fetched_whole(hub)


def test_a_mirror_that_ignores_ranges_starts_the_shard_again(hub):
    cut(hub)
    hub.takes_ranges = False
    assert_fetched_whole(hub)


@pytest.mark.parametrize(
    ("is_true", "sent"), [(True, 2 * SHARD_BYTES - 1000), (False, 3 * SHARD_BYTES - 1000)]
)
def test_what_the_hubs_client_left_is_used_if_it_is_true_and_then_removed(hub, is_true, sent):
    hub.blobs.mkdir(parents=True)
    part = hub.files[FIRST][:1000] if is_true else bytes(1000)
    (hub.blobs / f"{hub.etag(FIRST)}.0a1b2c3d.incomplete").write_bytes(part)
    (hub.blobs / f"{hub.etag(FIRST)}.4e5f6a7b.incomplete").write_bytes(b"shorter")
    (hub.blobs / "outdated.4e5f6a7b.incomplete").write_bytes(b"of an earlier commit")
    assert_fetched_whole(hub)
    assert hub.weights_sent == sent


def test_a_part_that_another_process_is_writing_stays(hub, tmp_path):
    locks = tmp_path / ".locks" / hub.repository.name
    for folder in (hub.blobs, locks):
        folder.mkdir(parents=True)
    (theirs := hub.blobs / "other.0a1b2c3d.incomplete").touch()
    with WeakFileLock(locks / "other.lock"):
        fetch_model(REPO)
    assert theirs.exists()


@pytest.mark.parametrize("name", [SECOND, "config.json"])
@pytest.mark.parametrize("keeps_link", [True, False])
def test_a_cache_that_lacks_a_file_is_completed(hub, name, keeps_link):
    path = fetch_model(REPO) / name
    shutil.rmtree(hub.repository / "trees", ignore_errors=True)  # Earlier clients kept no list of files.
    path.resolve().unlink()
    if not keeps_link:
        path.unlink()
    assert_fetched_whole(hub)


@pytest.mark.parametrize("where", ["/", "/resolve/"])
@pytest.mark.parametrize(
    ("status", "code", "words"),
    [
        (401, "", "wants a valid token"),
        (401, "GatedRepo", "accept its terms"),
        (403, "GatedRepo", "accept its terms"),
        (403, "", "refuses access"),
        (404, "RepoNotFound", "No such folder or hub repository"),
        (404, "", "No such folder or hub repository"),
    ],
)
def test_a_refusal_is_explained(hub, where, status, code, words):
    hub.refusal = (status, code, where)
    with pytest.raises(SourceError, match=rf"^Cannot download team/model\. .*{words}.*\(HTTP {status}\)$"):
        fetch_model(REPO)


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", (pauses := []).append)
    return pauses


@pytest.mark.parametrize("where", ["/api/", "/tree/", "HEAD", f"GET /{REPO}/resolve/", "config.json"])
def test_a_download_outlasts_the_hubs_limit_wherever_it_meets_it(hub, pauses, where):
    hub.refusal, hub.refusals_left, hub.refusal_headers = (429, "", where), 9, {"Retry-After": "20"}
    assert_fetched_whole(hub)
    assert hub.refusals_left == 0
    assert hub.weights_sent < 3 * SHARD_BYTES  # A refusal of one shard may cut the other short.
    assert max(pauses) >= 20


def test_the_headers_for_a_split_outlast_the_hubs_limit(hub, pauses):
    header = b'{"a": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}'
    hub.files = {"config.json": b"{}", "model.safetensors": len(header).to_bytes(8, "little") + header}
    hub.refusal, hub.refusals_left = (429, "", "model.safetensors"), 2
    assert [*fetch_headers(REPO, False, None)[1]["model.safetensors"]] == ["a"]
    assert pauses == [1, 1]


@pytest.mark.parametrize(
    ("status", "headers", "first", "total"),
    [
        (429, {}, [1, 1, 2, 4], 544),
        (429, {"RateLimit": '"api";r=0;t=249'}, [250, 250], 500),
        (429, {"Retry-After": "86400"}, [], 0),
        (503, {}, [1, 1, 2], 4),
    ],
)
def test_a_hub_that_stays_busy_is_given_up_on(hub, pauses, status, headers, first, total):
    hub.refusal, hub.refusal_headers = (status, "", "/"), headers
    with pytest.raises(SourceError, match=str(status)):
        fetch_model(REPO)
    assert (pauses[:4], sum(pauses)) == (first, total)


async def test_a_model_that_cannot_fit_is_refused_before_any_of_its_weights_are_downloaded(hub):
    async with hosting(memory_gb=SHARD_BYTES / 2**30) as client:
        message = (await client.ending(client.submit(ModelSpec("model", REPO)))).problem.message
    assert "failed to load. The weights need 0.19 MiB" in message
    assert "--split pipeline" in message
    assert hub.weights_sent == 0


async def test_a_model_shows_the_hubs_refusal_and_then_survives_a_kill_in_its_download(hub, checkpoints):
    hub.files = {path.name: path.read_bytes() for path in checkpoints.firehose().iterdir()}
    model = ModelSpec("model", REPO)
    hub.refusal = (403, "", "/")
    async with hosting() as client:
        message = (await client.ending(client.submit(model))).problem.message
        assert "HTTP 403" in message
        assert "HF_TOKEN" in client.host.status().models[0].error
        await eventually_async(lambda: not client.runners())

        hub.refusal, hub.weights_quota, hub.stalls = None, 5000, True
        client.load(model)
        await client.reaches("downloading")
        await eventually_async(lambda: [p.stat().st_size for p in hub.blobs.glob("*.incomplete")] == [5000])
        hub.weights_quota = float("inf")
        (await client.runner()).kill()
        await client.reaches("ready")
        assert isinstance(await client.ending(client.submit(model)), Done)
    assert hub.weights_sent == len(hub.files["model.safetensors"])
    assert_fetched_whole(hub)


def test_a_commit_is_fetched_whatever_has_been_pushed_since(hub):
    newest = hub.push(hub.files | {"config.json": b"{ }"})
    assert (fetch_model(f"{REPO}@{COMMIT}") / "config.json").read_bytes() == b"{}"
    assert (newest_commit(REPO), newest_commit(f"{REPO}@cccc")) == (newest, COMMIT)
    assert (cached_commit(REPO), cached_commit(f"{REPO}@other")) == (COMMIT, "")
    with pytest.raises(SourceError, match="has no commit, branch or tag 'v9'"):
        newest_commit(f"{REPO}@v9")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" a/b@v1.0 ", "a/b@v1.0"),
        ("a/b@refs/pr/3", "a/b@refs/pr/3"),
        (f"a/b@{COMMIT.upper()}", f"a/b@{COMMIT}"),
        ("https://huggingface.co/a/b/tree/main/", "a/b"),
        ("https://huggingface.co/a/b/tree/4bit", "a/b@4bit"),
        (f"https://huggingface.co/a/b/commit/{COMMIT}", f"a/b@{COMMIT}"),
    ],
)
def test_a_revision_is_read_as_people_paste_it(typed, meant):
    assert normalise_source(typed) == meant


@pytest.mark.parametrize("typed", ["a/b@", "a/b@../x", "a/b@x y", "a/b@x@y"])
def test_a_malformed_revision_is_refused(typed):
    with pytest.raises(SourceError, match="names no revision"):
        normalise_source(typed)

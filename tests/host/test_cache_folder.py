"""The disk tier's folder keeps its bounds, and a host fills it as it unloads or stops."""

import os
import shutil
import time
from types import SimpleNamespace

import pytest

from inference.cache_folder import MAX_AGE_SECONDS, CacheFolder
from inference.desired import DesiredState
from inference.events import Started
from inference.settings import HostSettings
from tests.host.client import hosting, spec
from tests.support import tiny
from tests.support.waiting import eventually_async

SCOPE = "0" * 32


def folder_of(home, size):
    return CacheFolder(HostSettings(home=str(home), disk_cache_gb=size / 2**30))


def write(folder, name, size=100, age=0):
    return folder.write(folder.root / SCOPE / name, size, [bytes(size)], time.time() - age)


def names(home):
    return "".join(sorted(path.name for path in home.glob("kv-cache/*/*")))


def test_runners_share_one_bound_and_the_least_recently_used_go(tmp_path):
    one, other = folder_of(tmp_path, 350), folder_of(tmp_path, 350)
    for folder, name, age in [(one, "a", 9), (other, "b", 8), (other, "c", 7)]:
        write(folder, name, age=age)
    one.refresh(one.root / SCOPE / "a", time.time())
    assert write(one, "d")
    assert not write(one, "e", age=60)
    assert not write(one, "f", size=400)
    assert names(tmp_path) == "acd"


def test_the_last_of_the_disk_is_left_alone(tmp_path, monkeypatch):
    def disk(_):
        return SimpleNamespace(total=10_000, free=spare + 1000 - 100 * len(names(tmp_path)))

    monkeypatch.setattr(shutil, "disk_usage", disk)
    folder, spare = folder_of(tmp_path, 10_000), 250
    assert all(write(folder, name) for name in "abcd")
    assert names(tmp_path) == "cd"
    spare = 0
    assert not write(folder, "e")
    assert names(tmp_path) == ""


def test_a_sweep_removes_old_files_drafts_and_unencrypted_files_and_nothing_else(tmp_path):
    folder = folder_of(tmp_path, 10_000)
    write(folder, "a")
    write(folder, "b")
    os.utime(folder.root / SCOPE / "a", (0, time.time() - MAX_AGE_SECONDS - 1))
    (folder.root / SCOPE / "c.draft").write_bytes(b"half")
    write(folder, "e.safetensors")
    (folder.root / "photos").mkdir()
    (folder.root / "photos/d").touch()
    os.utime(folder.root / "photos/d", (0, 0))
    folder.sweep()
    assert names(tmp_path) == "bd"


def test_the_folder_may_be_deleted_at_any_time(tmp_path):
    folder = folder_of(tmp_path, 150)
    write(folder, "a")
    shutil.rmtree(folder.root)
    assert write(folder, "b", age=60)


@pytest.mark.parametrize("setting", ["disk_cache_gb", "prefix_cache_gb"])
async def test_a_host_with_the_tier_off_deletes_it(tmp_path, setting):
    write(folder_of(tmp_path, 1000), "a")
    async with hosting(home=str(tmp_path), **{setting: 0}):
        await eventually_async(lambda: not names(tmp_path))


async def test_a_host_deletes_an_ended_cache_with_no_runner_and_no_key(tmp_path):
    folder = folder_of(tmp_path, 1000)
    write(folder, "a")
    folder.write(folder.root / ("1" * 32) / "b", 1, [b"b"], time.time())
    async with hosting(home=str(tmp_path), disk_cache_gb=1) as client:
        client.host.set_desired(DesiredState(ended_caches=(SCOPE[:16],)))
        await eventually_async(lambda: names(tmp_path) == "b")


async def test_prefixes_outlast_an_idle_unload_and_a_shutdown(checkpoints, tmp_path):
    model = spec(tiny.build(checkpoints, "attention"))

    async def cached_tokens(client, text):
        ticket = client.submit(model, text=text * 400)
        await client.ending(ticket)
        return client.of(ticket, Started)[0].cached_tokens

    async with hosting(home=str(tmp_path), idle_unload_seconds=0.1) as client:
        assert await cached_tokens(client, "a") == 0
        await eventually_async(lambda: not client.runners())
        assert await cached_tokens(client, "a") > 400
        before = len(names(tmp_path))
        assert await cached_tokens(client, "b") < 400
    assert len(names(tmp_path)) > before

"""A gateway whose data folder is a file system of 64 MiB, which only it and this test can see."""

import contextlib
import random
import shutil
import subprocess
from pathlib import Path

import openai
import pytest

from tests.batches.support import CHAT, chats, outcome, until, upload
from tests.support.asking import prose
from tests.support.deployment import Deployment
from tests.support.services import PostgresServer

MIB = 2**20


@pytest.fixture
def small_disk(tmp_path):
    """Mounted in a namespace of its own, and reached through the process that keeps that alive."""
    script = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo mounted && read _'
    (mount := tmp_path / "disk").mkdir()
    if not shutil.which("unshare"):
        pytest.skip("Only Linux can mount a file system without privileges.")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script, mount], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("This system allows no mount namespace.")
        yield holder.pid, mount


class Confined(Deployment):
    """Its gateway enters the namespace. The test itself sees the disk at `self.disk`."""

    def __init__(self, folder, models, holder, mount, **settings):
        super().__init__(folder, models, disk_cache_gb=0, **settings)
        self.disk = Path(f"/proc/{holder}/root{mount}")
        self._enter = ["nsenter", f"--target={holder}", "--user", "--mount", "--preserve-credentials"]
        self._enter += [f"--wd={Path.cwd()}", "env", f"RUSSET_HOME={mount}/home"]
        if "database_url" in settings:
            self.run("manage", "migrate")
        self.client_key = self.migrated().new_key()
        shutil.copytree(self.settings["home"], self.disk / "home")

    def _gateway_command(self):
        return [*self._enter, *super()._gateway_command()]

    @property
    def free(self):
        return shutil.disk_usage(self.disk).free

    def fill(self):
        with (self.disk / "filler").open("ab", buffering=0) as filler, contextlib.suppress(OSError):
            while filler.write(bytes(MIB)):
                pass


def test_uploads_leave_a_reserve_and_a_full_disk_can_be_freed(small_disk, checkpoints, tmp_path):
    with Confined(tmp_path, {"firehose": checkpoints.firehose()}, *small_disk) as site:
        client = site.start().client(site.client_key)
        at_first = site.free
        with pytest.raises(openai.APIStatusError, match="no room") as refusal:
            upload(client, bytes(100 * MIB))
        assert refusal.value.status_code == 507
        assert site.free > at_first - 5 * MIB
        assert client.chat.completions.create(**prose()).choices

        first, second = (upload(client, bytes(12 * MIB)) for _ in range(2))
        site.fill()
        assert site.free == 0
        client.files.delete(first.id)
        assert site.free >= 12 * MIB
        assert client.chat.completions.create(**prose()).choices

        # A batch waits for room, and a gateway starts on what is left.
        client.files.delete(second.id)
        requests = upload(client, chats(2))
        site.fill()
        site.gateways.pop().kill()
        client = site.start().client(site.client_key)
        batch = client.batches.create(input_file_id=requests.id, endpoint=CHAT, completion_window="24h")
        assert "no room" in until(client, batch, lambda now: now.status_details).status_details
        site.fill()
        with pytest.raises(openai.APIStatusError, match="store: false"):
            client.responses.create(model="firehose", input="script:prose", max_output_tokens=1)
        (site.disk / "filler").unlink()
        assert len(outcome(client, batch)[1]) == 2
        assert "Traceback" not in site.gateway.log


@pytest.mark.long
def test_with_postgresql_the_reserve_is_kept_on_the_data_folders_disk(small_disk, checkpoints, tmp_path):
    models, size = {"firehose": checkpoints.firehose()}, "SELECT pg_table_size('batches_chunk') AS size"
    with (
        PostgresServer() as server,
        Confined(tmp_path, models, *small_disk, database_url=server.new_database()) as site,
    ):
        client = site.start().client(site.client_key)
        file = upload(client, random.Random(0).randbytes(4 * MIB))
        site.fill()
        with pytest.raises(openai.APIStatusError, match="no room"):
            upload(client, bytes(MIB))
        client.files.delete(file.id)
        assert site.sql(size)[0]["size"] < MIB

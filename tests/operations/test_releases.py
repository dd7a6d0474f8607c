"""A database that is older or newer than the code."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing

from hosting.core import releases
from tests.support.deployment import LONG_AGO, Deployment
from tests.upgrades import data

FROM_THE_FUTURE = "INSERT INTO django_migrations (app, name, applied) VALUES ('accounts', '0999_next', ?)"


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return sorted(database.iterdump())


def test_sqlite_is_copied_before_it_is_migrated_and_the_way_back_works(tmp_path):
    site = Deployment(tmp_path, {})
    data.restore(site, "sqlite", 2)
    database, folder = site.settings["home"] / "russet.sqlite3", site.settings["home"] / "snapshots"
    before = dump(database)
    folder.touch()  # So that no copy can be made.
    assert "Nothing was migrated" in site.run("users", "add", "new", check=False).stderr
    assert dump(database) == before

    folder.unlink()
    said = site.run("manage", "migrate").stderr
    [snapshot] = folder.iterdir()
    assert (str(snapshot) in said, snapshot.stat().st_mode & 0o777) == (True, 0o600)
    assert dump(snapshot) == before != dump(database)

    site.sql(FROM_THE_FUTURE, LONG_AGO)
    for command in (["serve", "--port=0"], ["keys", "list"], ["doctor"], ["manage", "migrate"]):
        result = site.run(*command, check=False)
        said = " ".join((result.stdout + result.stderr).split())
        assert (result.returncode, "Traceback" in said) == (1, False)
        assert re.search(r"newer release.*accounts\.0999_next", said)
    subprocess.run(["sh", "-c", re.search("`(rm .*)`", said)[1]], check=True)
    assert dump(database) == before


def test_a_running_gateway_stops_when_a_newer_release_migrates(tmp_path, checkpoints):
    with Deployment(tmp_path, {"a": checkpoints.firehose(), "b": checkpoints.firehose()}) as site:
        site.start().sql(FROM_THE_FUTURE, LONG_AGO)
        site.gateway.popen.wait(30)
        assert re.search("newer release.*`russet restore FILE`", site.gateway.log)


def test_snapshots_expire(settings, tmp_path):
    settings.HOME = tmp_path
    (tmp_path / "snapshots").mkdir()
    for name in ("old", "new"):
        (tmp_path / "snapshots" / name).touch()
    os.utime(tmp_path / "snapshots/old", (0, 0))
    releases.expire_snapshots()
    assert [path.name for path in releases.snapshots()] == ["new"]

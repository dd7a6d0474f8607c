"""The `russet` command, each time on a new data folder."""

import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.core.management import CommandError

from hosting.catalog.models import ServedModel
from inference.version import VERSION
from tests.support.deployment import RUSSET, Deployment, environment


@pytest.fixture
def new(tmp_path):
    return Deployment(tmp_path, {}).migrated()


def one_line(result):
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


def test_commands_that_start_together_share_one_database_and_print_only_the_key(tmp_path):
    new = Deployment(tmp_path, {})
    with ThreadPoolExecutor(3) as pool:
        keys = list(pool.map(lambda _: new.run("keys", "create", "agent").stdout, range(3)))
    assert {key[:12] for key in keys} == {
        row["prefix"] for row in new.sql("SELECT prefix FROM accounts_apikey")
    }
    assert all(len(key.split()) == 1 for key in keys)
    assert len(new.sql("SELECT * FROM accounts_user")) == 1


def test_a_wrong_source_gives_one_line_and_registers_nothing(new, russet, tmp_path):
    assert "does not exist" in one_line(new.run("serve", "--port=0", f"--model={tmp_path}/none", check=False))
    for source, words in [(tmp_path, "no config.json"), ("a b/c/d", "neither a folder nor a hub id")]:
        with pytest.raises(CommandError, match=words):
            russet("models", "add", "m", source)
    assert (new.sql("SELECT * FROM catalog_servedmodel"), ServedModel.objects.count()) == ([], 0)


@pytest.fixture
def add(russet):
    def add(*arguments):
        russet("models", "add", "m", *arguments)
        return ServedModel.objects.get()

    return add


def test_remote_code_is_off_by_default_and_again_when_the_source_changes(add, checkpoints):
    assert not add(checkpoints.firehose()).trust_remote_code
    assert add(checkpoints.firehose(), "--trust-remote-code").trust_remote_code
    assert not add(checkpoints.family("hermes")).trust_remote_code


def test_kv_bits_stay_until_they_are_switched_off(add, checkpoints):
    options = ["--kv-bits", "4"], [], ["--kv-bits", "off"]
    assert [add(checkpoints.firehose(), *each).kv_bits for each in options] == [4, 4, None]


def test_a_draft_stays_until_it_is_removed(add, checkpoints):
    folder = str(checkpoints.firehose())
    options = ["--draft", f"{folder}/"], [], ["--draft", "off"], ["--draft", ""]
    assert [add(folder, *each).draft for each in options] == [folder, folder, "off", ""]


def test_a_port_in_use_gives_one_line_and_spends_no_credentials(new):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in one_line(new.run("serve", f"--port={taken.getsockname()[1]}", check=False))
    assert new.sql("SELECT * FROM accounts_user") == []


@pytest.mark.parametrize(
    ("name", "value"), [("batch_size", "many"), ("time_zone", "Mars/Base"), ("database_url", "db")]
)
def test_a_wrong_setting_gives_one_line_that_names_it(new, name, value):
    new.settings[name] = value
    assert f"RUSSET_{name.upper()}" in one_line(new.run("keys", "list", check=False))


@pytest.mark.parametrize(("host", "proxy"), [("0.0.0.0", None), ("127.0.0.1", "https://llm.example.com")])
def test_debug_pages_are_never_served_to_other_machines(new, host, proxy):
    new.settings |= {"debug": "true", "public_url": proxy}
    assert "RUSSET_DEBUG" in one_line(new.run("serve", "--host", host, "--port", "0", check=False))


def test_the_deployment_check_is_clean_behind_tls(new):
    new.settings["public_url"] = "https://llm.example.com"
    assert "no issues" in new.run("manage", "check", "--deploy", "--fail-level=WARNING").stdout


def test_the_version_is_the_changelogs_latest(new):
    assert new.run("--version").stdout == f"russet {VERSION}\n"
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    assert re.findall(r"(?m)^## (.+)", changelog)[0] == VERSION


def test_the_menu_needs_no_data_folder(tmp_path):
    result = subprocess.run([RUSSET], env=environment(home=tmp_path / "home"), capture_output=True, text=True)
    assert all(command in result.stdout for command in ("serve", "worker", "keys", "models", "requests"))
    assert not (tmp_path / "home").exists()

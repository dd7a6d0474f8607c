"""The `russet` command, each time on a new data folder."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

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


def test_a_reading_command_sets_up_a_new_data_folder(tmp_path):
    assert Deployment(tmp_path, {}).run("keys", "list").stdout.split()[0] == "PREFIX"


def test_a_wrong_source_gives_one_line_and_registers_nothing(new, tmp_path):
    assert "does not exist" in one_line(new.run("serve", "--port=0", f"--model={tmp_path}/none", check=False))
    assert "no config.json" in one_line(new.run("models", "add", "m", str(tmp_path), check=False))
    assert "neither a folder nor a hub id" in one_line(new.run("models", "add", "m", "a b/c/d", check=False))
    assert new.sql("SELECT * FROM catalog_servedmodel") == []


def test_remote_code_is_off_by_default_and_again_when_the_source_changes(new, checkpoints):
    def trusted(*arguments):
        new.run("models", "add", "m", *map(str, arguments))
        return new.sql("SELECT trust_remote_code FROM catalog_servedmodel")[0]["trust_remote_code"]

    assert not trusted(checkpoints.firehose())
    assert trusted(checkpoints.firehose(), "--trust-remote-code")
    assert not trusted(checkpoints.family("hermes"))


def test_kv_bits_stay_until_they_are_switched_off(new, checkpoints):
    def bits(*arguments):
        new.run("models", "add", "m", str(checkpoints.firehose()), *arguments)
        return new.sql("SELECT kv_bits FROM catalog_servedmodel")[0]["kv_bits"]

    assert [bits("--kv-bits", "4"), bits(), bits("--kv-bits", "off")] == [4, 4, None]


def test_a_draft_stays_until_it_is_removed(new, checkpoints):
    folder = str(checkpoints.firehose())

    def draft(*arguments):
        new.run("models", "add", "m", folder, *arguments)
        return new.sql("SELECT draft FROM catalog_servedmodel")[0]["draft"]

    assert [draft("--draft", f"{folder}/"), draft(), draft("--draft", "")] == [folder, folder, ""]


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


def test_the_deployment_check_is_clean_behind_tls(new):
    new.settings["public_url"] = "https://llm.example.com"
    assert "no issues" in new.run("manage", "check", "--deploy", "--fail-level=WARNING").stdout


def test_the_menu_needs_no_data_folder(tmp_path):
    result = subprocess.run([RUSSET], env=environment(home=tmp_path / "home"), capture_output=True, text=True)
    assert all(command in result.stdout for command in ("serve", "worker", "keys", "models", "requests"))
    assert not (tmp_path / "home").exists()

"""`russet worker --install`, against stand-ins for sudo and launchctl."""

import os
import plistlib
import stat

import pytest

from inference.fleet import launchd, worker
from inference.fleet.tokens import Token, find_token, token_path
from inference.host.process import SAVE_SECONDS

TOKEN = Token("mini", "salt", bytes(32), "redis://:hunter2@10.0.0.2/0", 5.0)
SUDO = """#!/bin/sh
echo "$*" >> "$HOME/calls"
case "$1 $2" in
  install*) cp "$8" "$HOME/plist";;
  "launchctl bootstrap") touch "$HOME/loaded";;
  "launchctl bootout") rm "$HOME/loaded";;
esac
"""


@pytest.fixture
def mac(tmp_path, monkeypatch):
    for name, script in {"sudo": SUDO, "launchctl": '#!/bin/sh\ntest -e "$HOME/loaded"\n'}.items():
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    variables = {"HOME": tmp_path, "RUSSET_HOME": tmp_path / "data", "SUDO_USER": ""}
    for name, value in (variables | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, str(value))
    return tmp_path


def test_a_service_is_installed_replaced_and_removed(mac, monkeypatch):
    for name, value in {
        "RUSSET_DRAIN_SECONDS": "100",
        "RUSSET_SECRET_KEY": "hush",
        "HF_TOKEN": "a&b<",
    }.items():
        monkeypatch.setenv(name, value)
    assert worker.main(["--join", TOKEN.encode(), "--install"]) == 0
    text = (mac / "plist").read_text()
    service = plistlib.loads(text.encode())
    assert os.access(service["ProgramArguments"][0], os.X_OK)
    assert service["ExitTimeOut"] > 100 + SAVE_SECONDS
    assert service["EnvironmentVariables"]["HF_TOKEN"] == "a&b<"
    assert not any(secret in text for secret in ("rwt_", "hunter2", "hush"))
    assert (find_token(), stat.S_IMODE(token_path().stat().st_mode)) == (TOKEN, 0o600)

    assert (worker.main(["--install"]), worker.main(["--uninstall"])) == (0, 0)
    calls = (mac / "calls").read_text().splitlines()
    assert [call.split()[1] for call in calls if "launchctl" in call] == ["bootstrap", "bootout"] * 2
    assert f"rm -f {launchd.PLIST}" in calls
    assert find_token() is None


@pytest.mark.parametrize(
    ("arguments", "told"),
    [([], "russet workers invite NAME"), (["--join", TOKEN.encode()[:-9], "--install"], "cut short")],
)
def test_without_a_whole_token_nothing_is_done(mac, capsys, arguments, told):
    assert worker.main(arguments) == 1
    assert told in capsys.readouterr().err
    assert not (mac / "calls").exists()


def test_the_flags_of_the_last_release_lead_to_invitations(capsys):
    with pytest.raises(SystemExit):
        worker.main(["--name", "studio", "--model", "qwen"])
    assert "russet workers invite NAME" in capsys.readouterr().err

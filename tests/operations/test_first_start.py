"""A newcomer's first minutes, with Russet built as a wheel and run outside the checkout."""

import re
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest

from inference.version import VERSION
from tests.support.deployment import LOOPBACK, Gateway, environment
from tests.support.services import require_program
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Starts `russet serve` from the unpacked wheel, always on the same data folder."""
    folder = tmp_path_factory.mktemp("newcomer")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(folder.glob(f"russet-{VERSION}-*.whl"))) as wheel:
        wheel.extractall(folder / "installed")
    env = environment(home=folder / "home") | {"PYTHONPATH": str(folder / "installed")}
    script = f"import hosting.cli as cli; assert cli.__file__.startswith({str(folder)!r}); cli.main()"
    gateways = []

    def start(*arguments):
        command = [sys.executable, "-P", "-c", script, "serve", *arguments]
        gateways.append(gateway := Gateway(command, env, folder / f"{len(gateways)}.log"))
        eventually(lambda: gateway.answers("/readyz"))
        gateway.home = folder / "home"
        return gateway

    yield start
    for gateway in gateways:
        gateway.stop()


@pytest.fixture(scope="module")
def first(start, checkpoints):
    return start("--model", str(checkpoints.family("hermes")))


def test_the_only_model_loads_before_its_first_request(first):
    eventually(lambda: "Loaded hermes" in first.log)


def test_the_printed_curl_line_streams_an_answer(first):
    require_program("curl")
    line = re.search(r"curl .*", first.log)[0]
    answer = subprocess.run(
        f"{line} --noproxy '*'", shell=True, capture_output=True, text=True, check=True
    ).stdout
    assert '"model":"hermes"' in answer
    assert answer.endswith("data: [DONE]\n\n")


def test_a_colleague_signs_in_under_any_host_name_and_gets_the_static_files(first):
    password = re.search(r"Password: +(\S+)", first.log)[1]
    headers = {"host": "studio.local:8000", "origin": "http://studio.local:8000"}
    with httpx.Client(base_url=first.url, headers=headers, timeout=60, **LOOPBACK) as browser:
        csrf = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get("/admin/login/").text)[1]
        browser.post(
            "/admin/login/", data={"username": "admin", "password": password, "csrfmiddlewaretoken": csrf}
        )
        page = browser.get("/admin/").raise_for_status().text
        assets = set(re.findall(r'"(/static/[^"]+)"', page))
        assert any("/dashboard/" in asset for asset in assets)
        assert {browser.get(asset).status_code for asset in assets} == {200}


def test_the_data_is_private_to_its_owner(first):
    paths = [first.home, first.home / "secret_key", first.home / "russet.sqlite3"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


def test_a_later_start_keeps_the_models_shows_no_credential_and_stops_cleanly(first, start):
    second = start()
    second.stop()
    assert "Russet is serving hermes." in second.log
    assert "Password" not in second.log
    assert "rsk_" not in second.log
    assert second.popen.returncode == 0

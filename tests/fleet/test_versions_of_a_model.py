"""A hub model through its changes, on real servers, with clients asking all the while."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.support.deployment import LOOPBACK, Deployment
from tests.support.hub import COMMIT, REPO, Hub
from tests.support.services import RedisServer
from tests.support.waiting import eventually


def files_that_say(checkpoints, text):
    folder = checkpoints.scripted(f"says-{text}", "hermes", [{"id": "word", "output": text}])
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(params=["embedded", "fleet"])
def site(request, checkpoints, tmp_path, monkeypatch):
    with ExitStack() as stack:
        hub = stack.enter_context(Hub(files_that_say(checkpoints, "apple")))
        hub.stand_in(monkeypatch, tmp_path / "hub")
        redis_url = stack.enter_context(RedisServer()).url if request.param == "fleet" else None
        site = stack.enter_context(Deployment(tmp_path, {"m": REPO}, redis_url=redis_url))
        site.hub, site.copies = hub, 2 if redis_url else 1
        for name in ("a", "b") if redis_url else ():
            site.start_worker(name)
        site.start_gateway()
        secret = site.run("keys", "create", "admin", "--admin").stdout.strip()
        options = {"base_url": f"{site.url}/v1/admin", "headers": {"authorization": f"Bearer {secret}"}}
        site.admin = stack.enter_context(httpx.Client(**options, timeout=60, **LOOPBACK))
        yield site


def ask(site):
    body = {"model": "m", "messages": [{"role": "user", "content": "script:word"}], "temperature": 0}
    response = site.http.post("/chat/completions", json=body)
    assert response.status_code == 200, response.text
    return response.json()["id"], response.json()["choices"][0]["message"]["content"]


@contextmanager
def traffic(site):
    replies, stop = [ask(site)], threading.Event()

    def keep_asking():
        while not stop.wait(0.1):
            replies.append(ask(site))

    with ThreadPoolExecutor(1) as threads:
        asking = threads.submit(keep_asking)
        try:
            yield replies
        finally:
            stop.set()
        asking.result()


def test_one_commit_is_served_until_an_update_and_no_change_costs_a_request(site, checkpoints):
    def model():
        return site.admin.get("/models/m").json()

    def is_settled():
        copies = [(copy["state"], copy["is_served"]) for copy in model()["copies"]]
        return copies == [("ready", True)] * site.copies and not model()["change"]

    newest = site.hub.push(files_that_say(checkpoints, "pear"))
    assert site.admin.patch("/models/m", json={"replicas": site.copies}).json()["commit"] == COMMIT
    eventually(is_settled, 180)
    with traffic(site) as replies:
        for typo in (f"{REPO}@v9", "team/typo"):
            assert site.admin.patch("/models/m", json={"source": typo}).status_code == 400
        # With its commit it could be a private one, so only a host can tell.
        assert site.admin.patch("/models/m", json={"source": f"team/typo@{COMMIT}"}).is_success
        assert "Cannot download team/typo" in eventually(lambda: model()["change"]["error"])
        assert site.admin.post("/models/m/revert").json()["source"] == REPO
        assert site.admin.post("/models/m/update").json()["change"]["state"] == "loading"
        eventually(is_settled, 180)
    replies.append(ask(site))
    served = [(text, site.record(request_id)["revision"]) for request_id, text in replies]
    assert served == sorted(served)
    assert set(served) == {("apple", COMMIT), ("pear", newest)}
    site.admin.patch("/models/m", json={"replicas": 0})
    assert site.admin.post("/models/m/unload").is_success
    eventually(lambda: not model()["copies"])

import json
import secrets

import pytest

from hosting.accounts.models import ApiKey
from tests.outside.service import MockService
from tests.support.asking import bearer
from tests.support.deployment import Deployment
from tests.support.hub import Hub
from tests.support.waiting import eventually

PROVIDER_KEY = "sk-proj-7f3a9c1e5b2d8f4a6c0e"
SECRET_KEY = "the-gateways-own-secret-key-0123456789"


class Front(Deployment):
    """The gateway under test. Its one local model is "firehose", and it runs one reply at a time."""

    def admin(self, method, path, status=200, **body):
        response = self.http.request(
            method, f"/admin/{path}", json=body or None, headers=bearer(self.admin_key)
        )
        assert response.status_code == status, response.text
        return response.json()

    def outside(self, answer, **fields):
        """Registers a model of the mock service, and returns its name."""
        name = f"outside-{secrets.token_hex(3)}"
        self.service.answers[name] = answer
        self.admin(
            "POST",
            "models",
            name=name,
            source=name,
            **{"upstream": self.service.url, "key_env": "PROVIDER_KEY"} | fields,
        )
        return name

    def adopt(self, site, secret):
        """Makes a key that this gateway's environment holds valid at a deployment."""
        digests = [ApiKey.digest_of(each) for each in (secret, site.new_key())]
        site.sql("UPDATE accounts_apikey SET digest = ? WHERE digest = ?", *digests)

    def chat(self, model, key=None, text="script:prose", **fields):
        body = {"model": model, "messages": [{"role": "user", "content": text}]} | fields
        return self.http.post("/chat/completions", json=body, headers=bearer(key or self.key))

    def record_of(self, response):
        return self.record(response.headers["x-request-id"])

    def start_batch(self, *models, key=None):
        headers, url = bearer(key or self.key), "/v1/chat/completions"
        bodies = [{"model": each, "messages": [{"role": "user", "content": "Hi"}]} for each in models]
        lines = "\n".join(
            json.dumps({"custom_id": str(i), "url": url, "body": x}) for i, x in enumerate(bodies)
        )
        file = self.http.post(
            "/files", files={"file": lines.encode()}, data={"purpose": "batch"}, headers=headers
        )
        asked = {"input_file_id": file.json()["id"], "endpoint": url, "completion_window": "24h"}
        return self.http.post("/batches", json=asked, headers=headers).json()["id"]

    def run_batch(self, *models, key=None):
        """The counts of its completed and failed lines."""
        path = f"/batches/{self.start_batch(*models, key=key)}"

        def counts():
            batch = self.http.get(path, headers=bearer(key or self.key)).json()
            return batch["status"] == "completed" and batch["request_counts"]

        done = eventually(counts)
        return done["completed"], done["failed"]


@pytest.fixture(scope="session")
def front(site_in, checkpoints, tmp_path_factory):
    settings = {"secret_key": SECRET_KEY, "upstream_seconds": 4, "keep_alive_seconds": 0.3, "batch_size": 1}
    with (
        MockService() as service,
        Hub({}) as hub,
        Front(tmp_path_factory.mktemp("front"), {"firehose": checkpoints.firehose()}, **settings) as front,
    ):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PROVIDER_KEY", PROVIDER_KEY)
            patch.setenv("COPY_OF_SECRET", SECRET_KEY)
            patch.setenv("SECOND_RUSSET_KEY", second_key := f"rsk_{secrets.token_hex(32)}")
            hub.stand_in(patch, front.folder / "hub")
            front.start()
        front.service, front.hub, front.second_key = service, hub, second_key
        front.admin_key = front.new_key(user_is_superuser=True, key_admin=True)
        yield front
        service.shutdown()


@pytest.fixture
def macs_down(front):
    (worker,) = eventually(lambda: front.admin("GET", "workers")["data"])
    front.admin("POST", f"workers/{worker['name']}/drain")
    eventually(lambda: front.chat("firehose", max_tokens=1).status_code == 503)
    yield
    front.admin("POST", f"workers/{worker['name']}/resume")

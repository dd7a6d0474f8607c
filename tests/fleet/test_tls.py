"""Both clients of Redis, ours and Celery's, check its certificate."""

import subprocess

import pytest
import redis
from kombu.exceptions import OperationalError

from inference.fleet.connections import Connection
from inference.fleet.registry import tasks_key
from inference.fleet.tasks import TaskPublisher
from inference.settings import FleetSettings
from tests.support.services import free_port, require_program


@pytest.fixture
def tls(own_redis, tmp_path):
    """The port, and a certificate that is good for "localhost" alone."""
    certificate, key, port = tmp_path / "certificate.pem", tmp_path / "key.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    command = [require_program("openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    if not own_redis.client.config_get("tls-port"):
        pytest.skip("this redis-server was built without TLS")
    options = {"tls-cert-file": certificate, "tls-key-file": key, "tls-auth-clients": "no", "tls-port": port}
    for name, value in options.items():
        own_redis.client.config_set(name, str(value))
    return port, certificate


def publish(settings):
    publisher = TaskPublisher(settings)
    publisher.publish("mini", "1#1", b"sealed")
    publisher.close()


async def test_a_trusted_certificate_is_accepted(tls):
    settings = FleetSettings(redis_url="rediss://localhost:{}/0?ssl_ca_certs={}".format(*tls))
    publish(settings)
    connection = Connection(settings)
    assert await connection.call("LLEN", tasks_key("mini")) == 1
    await connection.close()


@pytest.mark.parametrize(
    "url",
    ["rediss://localhost:{}/0", "rediss://127.0.0.1:{}/0?ssl_ca_certs={}"],
    ids=["unknown issuer", "another name"],
)
async def test_any_other_is_refused(tls, url):
    settings = FleetSettings(redis_url=url.format(*tls))
    with pytest.raises(OperationalError, match="certificate verify failed"):
        publish(settings)
    with pytest.raises(redis.ConnectionError, match="certificate verify failed"):
        await Connection(settings).call("PING")

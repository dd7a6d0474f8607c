"""Draws docs/overview.png from generated records and made-up hosts: `python -m tests.dashboard.picture`."""

import os
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import django
from django.core.management import call_command
from django.core.servers import basehttp
from django.core.wsgi import get_wsgi_application

from inference.capabilities import offered
from inference.status import HostStatus, ModelStatus
from inference.version import VERSION
from tests.dashboard.browser import chromium, sign_in

PICTURE = Path(__file__).parents[2] / "docs" / "overview.png"
GIB = 2**30


def host(name, used_gib, budget_gib, running):
    models = tuple(ModelStatus(name=model, state="ready", running=count) for model, count in running.items())
    memory = {"memory_used": int(used_gib * GIB), "memory_budget": budget_gib * GIB}
    return HostStatus(
        name=name,
        version=VERSION,
        jobs=sum(running.values()),
        models=models,
        capabilities=offered(),
        **memory,
    )


HOSTS = [
    host("mini-1", 9.4, 18, {"qwen3-4b": 2, "llama-3.1-8b": 0}),
    host("studio-1", 38.2, 48, {"qwen3-coder-30b": 5, "gpt-oss-20b": 2}),
    host("studio-2", 33.7, 48, {"qwen3-coder-30b": 3, "gpt-oss-20b": 1}),
]


@contextmanager
def serving_pages(hosts):
    with basehttp.ThreadedWSGIServer(("127.0.0.1", 0), basehttp.WSGIRequestHandler) as server:
        server.set_app(get_wsgi_application())
        threading.Thread(target=server.serve_forever).start()
        try:
            with mock.patch("hosting.gateway.service.gateway.hosts", return_value=hosts):
                yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def draw():
    from hosting.accounts.models import User
    from tests.dashboard import traffic

    call_command("migrate", verbosity=0)
    traffic.fill(30_000, days=8)
    password = os.urandom(16).hex()
    User.objects.create_superuser("admin", password=password)
    with serving_pages(HOSTS) as url, chromium() as browser:
        page = browser.new_page(viewport={"width": 1500, "height": 1066}, device_scale_factor=1.5)
        sign_in(page, url, "admin", password)
        page.goto(f"{url}/admin/?period=7d", wait_until="networkidle")
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(RUSSET_HOME=home, RUSSET_DATABASE_URL="", DJANGO_SETTINGS_MODULE="hosting.settings")
        django.setup()
        draw()

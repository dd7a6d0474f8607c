"""What a new installation is given: a model, an admin, and the lines that get a newcomer going."""

import json
import platform
import shlex
from collections.abc import Sequence
from contextlib import suppress
from itertools import count

from hosting.accounts.models import ApiKey, User
from hosting.catalog.models import ServedModel
from hosting.catalog.placement import request_load
from hosting.catalog.registration import register
from hosting.core.commands import setup_lock
from hosting.core.database import record_thread
from hosting.core.environment import fleet_settings
from hosting.gateway.service import gateway
from hosting.operations import hold
from inference.problems import JobError
from inference.version import VERSION

APPLE_SILICON_MODEL = "mlx-community/Qwen3-4B-Instruct-2507-4bit"
CPU_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

WELCOME = """
These are shown only once. `russet password {admin}` and `russet keys create {admin}` make new ones.

  Admin:     {admin}
  Password:  {password}
  API key:   {key}

Try it:

  curl -N {url}/v1/{route} -H 'Authorization: Bearer {key}' {body}
"""
QUESTION = "Why is the sky blue?"
FIRST_REQUESTS: dict[str, tuple[str, dict[str, object]]] = {
    "text": (
        "chat/completions",
        {"messages": [{"role": "user", "content": QUESTION}], "max_tokens": 200, "stream": True},
    ),
    "embedding": ("embeddings", {"input": QUESTION}),
    "reranker": ("rerank", {"query": QUESTION, "documents": ["Grass is green.", "Air scatters blue light."]}),
}


def default_model() -> str:
    return (
        APPLE_SILICON_MODEL if (platform.system(), platform.machine()) == ("Darwin", "arm64") else CPU_MODEL
    )


def served_models() -> list[ServedModel]:
    """Those registered. Only the first start, which is the one that makes an admin, adds the default."""
    served = list(ServedModel.objects.all())
    return served if served or _has_admin() else [register(None, default_model())]


def greeting(url: str, served: Sequence[ServedModel], given: Sequence[ServedModel] = ()) -> str:
    """What a gateway prints once it serves. With no admin yet, this makes one and shows the credentials."""
    example = min(given or served, key=lambda model: not model.generates, default=ServedModel(name="chat"))
    names = ", ".join(model.name for model in served)
    names = names or f"no model yet: run `russet models add {example} {default_model()}`"
    text = f"Russet is serving {names}.\n\n  API:       {url}/v1\n  Dashboard: {url}/admin/\n"
    text += f"  Version:   {VERSION}\n"
    text += _create_first_admin(url, example)
    if fleet_settings.redis_url:
        text += "\nWorkers run the models: run `russet workers invite NAME` for each machine.\n"
    if hold.is_held():
        text += f"\n{hold.REASON}\n"
    return text


def load_only_model(served: Sequence[ServedModel]) -> None:
    """With no other to choose from, the first request need not wait for it."""
    if len(served) == 1 and not served[0].upstream and gateway.started and not fleet_settings.redis_url:
        gateway.spawn(_load(served[0]))


async def _load(model: ServedModel) -> None:
    with suppress(JobError):  # Its first request is told why.
        await record_thread.run(request_load, model, gateway.hosts())
        gateway.refresh_placement()


def _has_admin() -> bool:
    return User.objects.filter(is_superuser=True).exists()


def _create_first_admin(url: str, model: ServedModel) -> str:
    """The lines that show the new credentials, or nothing if there is an admin already."""
    with setup_lock():
        if _has_admin():
            return ""
        # A member may have been given the name, and must not be promoted by it.
        names = (f"admin{number}" if number > 1 else "admin" for number in count(1))
        name = next(name for name in names if not User.namesakes(name))
        admin = User(username=name, is_staff=True, is_superuser=True)
        password = admin.reset_password()
        _, key = ApiKey.issue(admin, "first key")
    route, fields = FIRST_REQUESTS.get(model.kind, FIRST_REQUESTS["text"])
    body = ["-d", json.dumps({"model": model.name, **fields})]
    if model.kind == "speech":
        route, body = "audio/transcriptions", ["-F", f"model={model.name}", "-F", "file=@recording.m4a"]
    return WELCOME.format(admin=name, password=password, key=key, url=url, route=route, body=shlex.join(body))

"""What a new installation is given: a model, an admin, and the lines that get a newcomer going."""

import json
import platform
import shlex
from itertools import count

from hosting.accounts.models import ApiKey, User
from hosting.core.commands import setup_lock

APPLE_SILICON_MODEL = "mlx-community/Qwen3-4B-Instruct-2507-4bit"
CPU_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

WELCOME = """
These are shown only once. `russet password {admin}` and `russet keys create {admin}` make new ones.

  Admin:     {admin}
  Password:  {password}
  API key:   {key}

Try it:

  curl -N {url}/v1/chat/completions -H 'Authorization: Bearer {key}' -d {body}
"""


def default_model() -> str:
    return (
        APPLE_SILICON_MODEL if (platform.system(), platform.machine()) == ("Darwin", "arm64") else CPU_MODEL
    )


def create_first_admin(url: str, model: str) -> str:
    """The lines that show the new credentials, or nothing if there is an admin already."""
    with setup_lock():
        if User.objects.filter(is_superuser=True).exists():
            return ""
        # A member may have been given the name, and must not be promoted by it.
        names = (f"admin{number}" if number > 1 else "admin" for number in count(1))
        name = next(name for name in names if not User.objects.filter(username=name).exists())
        admin = User(username=name, is_staff=True, is_superuser=True)
        password = admin.reset_password()
        _, key = ApiKey.issue(admin, "first key")
    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    body = json.dumps({"model": model, "messages": messages, "max_tokens": 200, "stream": True})
    return WELCOME.format(admin=name, password=password, key=key, url=url, body=shlex.quote(body))

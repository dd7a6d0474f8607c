"""The entry point for any ASGI server. `russet serve` runs it on uvicorn."""

import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "hosting.settings")
django.setup(set_prefix=False)

from hosting.api.routing import application  # noqa: E402 (its models need the set-up above)

__all__ = ["application"]

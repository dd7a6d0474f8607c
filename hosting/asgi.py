"""The entry point for any ASGI server: `russet serve` runs it on uvicorn, and Daphne takes it by name."""

import os
import sys

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "hosting.settings")
django.setup(set_prefix=False)

from hosting.operations.hold import application  # noqa: E402 (its models need the set-up above)

# Daphne has loaded itself by now, and no other importer should pay for Twisted.
if "daphne.server" in sys.modules:
    from hosting.operations import daphne_server

    daphne_server.attach()

__all__ = ["application"]

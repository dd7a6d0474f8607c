"""Proves the tool formats of this machine's models. That takes transformers, so a child does it."""

import importlib.util
import json
import subprocess
import sys
from collections.abc import Iterator, Sequence

import msgspec

from hosting.operations.doctor.findings import Finding
from inference.jobs import ModelSpec

SECONDS_A_MODEL = 60


def check_tool_formats(models: Sequence[ModelSpec]) -> Iterator[Finding]:
    if not models or importlib.util.find_spec("mlx_lm") is None:
        return
    command, seconds = [sys.executable, "-m", "inference.runner.prompts"], SECONDS_A_MODEL * len(models)
    try:
        child = subprocess.run(
            command, input=msgspec.json.encode(models), capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        yield Finding("warn", "tool formats", f"They could not be checked in {seconds} s.")
        return
    # A checkpoint's own code may print too.
    for name, warning in (json.loads(line) for line in child.stdout.splitlines() if line.startswith(b'["')):
        if warning:
            yield Finding("warn", f"model {name}", warning)
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        yield Finding("warn", "tool formats", f"They could not be checked ({reason or child.returncode}).")

"""Checkpoints for tests: scripted ones, built on first use, and one small real model."""

import json
import shutil
import sys
from pathlib import Path

from inference.checkpoints import fetch_model
from tests.conformance import load, scripted

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = scripted.read_cases([scripted.HERE / "cases"])
# These families are tested in process. A runner for each would double the time of the shared deployments.
ALL_CASES = CASES | scripted.read_cases([scripted.HERE / "formats"])


class Checkpoints:
    def __init__(self, root):
        self.root = root

    def family(self, name):
        """Says each conformance case of the family, on the cue "script:CASE_ID"."""
        return self.scripted(name, name, ALL_CASES[name])

    def firehose(self):
        """Says load.TEXT, 4,001 words of one token each, on the cue "script:prose"."""
        return self.scripted("firehose", "hermes", [{"id": "prose", "output": load.TEXT}])

    def scripted(self, name, family, cases):
        """Says the given cases, each at least {"id": ..., "output": ...}, in the family's format."""
        folder = self.root / name
        if not folder.exists():
            scripted.build(family, cases, folder)
        return folder

    def variant(self, name, original, **config):
        """A copy of a checkpoint, with changes to its config.json."""
        folder = Path(shutil.copytree(original, self.root / name, dirs_exist_ok=True))
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | config))
        return folder

    def smollm(self):
        """In float32 on any device, so tests may compare its tokens. In 16 bits, near ties would flip."""
        if sys.platform != "darwin":
            return fetch_model(SMOLLM)  # The runner widens it for the CPU.
        copy = self.root / "smollm"
        return copy if copy.exists() else as_float32(fetch_model(SMOLLM), copy)


def as_float32(folder, copy):
    import mlx.core as mx

    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.safetensors"))
    for path in folder.glob("*.safetensors"):
        weights = {
            name: array.astype(mx.float32) if mx.issubdtype(array.dtype, mx.floating) else array
            for name, array in mx.load(str(path)).items()
        }
        mx.save_safetensors(str(copy / path.name), weights)
    return copy

import functools
import json
import shutil

import pytest

from inference.jobs import ModelSpec
from inference.runner.prompts import Prompter
from tests.prompts import vocabularies


@pytest.fixture(scope="session")
def prompters(checkpoints, tmp_path_factory):
    """Gives a family's Prompter. `markers` makes its markers all "special", all "added" or all "text"."""

    @functools.cache
    def load(family, markers=None, **spec):
        folder = checkpoints.smollm() if family == "smollm" else checkpoints.family(family)
        if markers:
            folder = shutil.copytree(folder, tmp_path_factory.mktemp(markers) / family)
            _reflag(folder, markers)
        return Prompter(folder, ModelSpec(family, str(folder), **spec))

    return load


def _reflag(folder, markers):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    eos_ids = json.loads((folder / "config.json").read_text())["eos_token_id"]
    for token in tokenizer["added_tokens"]:
        if token["id"] not in eos_ids:
            token["special"] = markers == "special"
            if markers == "text":
                token |= {"content": f"<|unused{token['id']}|>", "special": True}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


@pytest.fixture
def small(tmp_path):
    """Gives a Prompter for a small tokenizer of the given kind."""

    def load(kind="prefix on the first piece", **options):
        folder = vocabularies.build(tmp_path, kind, **options)
        (folder / "config.json").write_text("{}")
        return Prompter(folder, ModelSpec("small", str(folder), trust_remote_code=kind == "python"))

    return load

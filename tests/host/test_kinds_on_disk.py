"""A host tells each model's kind without loading it, so that no worker is sent one that it cannot load."""

import asyncio
import json

import pytest

from inference.host.folders import Folders
from inference.jobs import ModelSpec

VISION = json.dumps({"model_type": "gemma3", "vision_config": {"patch_size": 14}})


@pytest.mark.parametrize(
    ("config", "stated", "kind"), [(VISION, None, "vision"), (VISION, "text", "text"), ("[", None, "")]
)
def test_the_kind_comes_from_the_files_unless_it_is_stated(tmp_path, config, stated, kind):
    (tmp_path / "config.json").write_text(config)
    spec = ModelSpec("m", str(tmp_path), kind=stated)

    async def look():
        folders = Folders((has_looked := asyncio.Event()).set)
        folders.watch([spec])
        await has_looked.wait()
        return folders.files_of(spec)

    assert asyncio.run(look()).kind == kind

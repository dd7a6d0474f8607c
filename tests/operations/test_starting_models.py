"""Which models a start of `russet serve` registers."""

from pathlib import Path

import pytest

from hosting.catalog.models import ServedModel
from hosting.catalog.registration import register, register_flag
from hosting.operations import first_start

pytestmark = pytest.mark.django_db


@pytest.fixture
def folders(tmp_path):
    folders = [tmp_path / name for name in ("flagged", "edited", "reflagged")]
    for folder in folders:
        folder.mkdir()
        for name in ("config.json", "model.safetensors"):
            (folder / name).touch()
    return list(map(str, folders))


def test_the_later_of_an_edit_and_a_flag_wins_and_the_admin_is_told(folders):
    flagged, edited, reflagged = folders
    assert [register_flag("chat", flagged)[1] for _ in range(2)] == ["", ""]
    ServedModel.objects.update(source=edited)
    assert "keeps its edited source" in register_flag("chat", flagged)[1]
    assert ServedModel.objects.get().source == edited
    assert f"from {edited} to {reflagged}" in register_flag("chat", reflagged)[1]
    assert ServedModel.objects.get().source == reflagged


def test_a_flag_whose_name_has_become_an_alias_leaves_it_and_names_both(folders):
    register_flag("seed", folders[0])[0].delete()
    heir = register("heir", folders[1], aliases=["seed"])
    model, note = register_flag("seed", folders[0])
    assert model == heir == ServedModel.objects.get()
    assert "seed is now an alias of heir" in note


def test_adding_a_model_again_notices_that_its_folder_holds_another_kind(folders):
    config = Path(folders[0], "config.json")
    config.write_text('{"n_positions": 512}')
    for name in ("tokenizer.json", "tokenizer_config.json"):
        Path(folders[0], name).touch()
    assert register("m", folders[0]).kind == "text"
    config.write_text('{"model_type": "bert"}')
    register("m", folders[0])
    assert ServedModel.objects.get().kind == "embedding"


def test_the_default_model_does_not_return_once_it_is_deleted(folders, monkeypatch):
    monkeypatch.setattr(first_start, "default_model", lambda: folders[0])
    assert "serving flagged" in first_start.greeting("http://studio", first_start.served_models())
    ServedModel.objects.all().delete()
    assert "no model yet" in first_start.greeting("http://studio", first_start.served_models())

"""A reply can move to a worker of the first release only while both compute the same revision."""

from inference.checkpoints import weights_revision


def test_the_weights_revision_is_the_one_that_the_release_computed(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_bytes(bytes(range(256)) * 999)
    (tmp_path / "tokenizer.json").write_text("{}")
    assert weights_revision(tmp_path) == "d2c36edb54827d0b"

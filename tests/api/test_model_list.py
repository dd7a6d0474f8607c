import openai
import pytest

from tests.support.asking import prose


def test_a_model_added_beside_the_server_is_listed_at_once_even_with_slashes(embedded, checkpoints):
    client = embedded.client()
    embedded.run("models", "add", "team/fire/hose:v1", str(checkpoints.firehose()))
    assert "team/fire/hose:v1" in [model.id for model in client.models.list()]
    assert client.models.retrieve("team/fire/hose:v1").id == "team/fire/hose:v1"
    assert embedded.http.get("models/team/fire/hose:v1").json()["object"] == "model"

    embedded.run("models", "remove", "team/fire/hose:v1")
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("team/fire/hose:v1")


def test_an_alias_reaches_its_model_and_the_record_names_the_model(embedded):
    embedded.sql(
        "INSERT INTO catalog_alias (name, model_id) SELECT 'gpt-fixed', id "
        "FROM catalog_servedmodel WHERE name = ?",
        "firehose",
    )
    completion = embedded.client().chat.completions.create(**prose(model="gpt-fixed"))
    assert completion.model == "gpt-fixed"
    assert embedded.record(completion.id)["model"] == "firehose"


def test_a_client_cannot_name_a_folder_or_a_hub_model(embedded, checkpoints):
    for name in (str(checkpoints.firehose()), "HuggingFaceTB/SmolLM2-135M-Instruct", "nul\0", "x" * 5000):
        response = embedded.http.post("chat/completions", json=prose(model=name))
        assert (response.status_code, response.json()["error"]["code"]) == (404, "model_not_found")

import os

import openai
import pytest
from anthropic.types import ModelInfo

from hosting.api.model_capabilities import capabilities_of, parameters_of
from hosting.catalog import files
from hosting.catalog.models import ServedModel
from hosting.gateway.planning import replan
from hosting.gateway.service import gateway
from inference.status import HostStatus, ModelStatus
from inference.traits import Traits
from tests.support.asking import prose
from tests.support.waiting import eventually


def test_a_model_added_beside_the_server_is_listed_at_once_even_with_slashes(site, checkpoints):
    client = site.client()
    site.run("models", "add", "team/fire/hose:v1", str(checkpoints.firehose()))
    assert "team/fire/hose:v1" in [model.id for model in client.models.list()]
    assert client.models.retrieve("team/fire/hose:v1").id == "team/fire/hose:v1"
    assert site.http.get("models/team/fire/hose:v1").json()["object"] == "model"

    site.run("models", "remove", "team/fire/hose:v1")
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("team/fire/hose:v1")


def test_an_alias_reaches_its_model_and_the_record_names_the_model(site):
    site.sql(
        "INSERT INTO catalog_alias (name, model_id) SELECT 'gpt-fixed', id "
        "FROM catalog_servedmodel WHERE name = ?",
        "firehose",
    )
    completion = site.client().chat.completions.create(**prose(model="gpt-fixed"))
    assert completion.model == "gpt-fixed"
    assert site.record(completion.id)["model"] == "firehose"


def test_a_client_cannot_name_a_folder_or_a_hub_model(site, checkpoints):
    for name in (str(checkpoints.firehose()), "HuggingFaceTB/SmolLM2-135M-Instruct", "nul\0", "x" * 5000):
        response = site.http.post("chat/completions", json=prose(model=name))
        assert (response.status_code, response.json()["error"]["code"]) == (404, "model_not_found")


def test_context_and_capabilities_are_listed_under_the_names_that_clients_read(site):
    listed = {model["id"]: model for model in site.http.get("models").json()["data"]}
    plain, reasoning = (ModelInfo.model_validate(listed[name]) for name in ("smollm", "hermes"))
    names = ("context_length", "max_model_len", "context_window", "max_context_length", "max_input_tokens")
    assert {listed["smollm"][name] for name in names} == {8192}
    assert (plain.capabilities.thinking.supported, reasoning.capabilities.thinking.supported) == (False, True)
    assert not plain.capabilities.image_input.supported
    assert "tools" in listed["smollm"]["supported_parameters"]
    assert site.http.get("models/smollm").json() == listed["smollm"]


@pytest.mark.parametrize(("offers", "sees"), [([], True), ([()], False), ([(), ("pictures",)], True)])
def test_a_vision_model_is_listed_as_seeing_unless_no_host_can_read_pictures(monkeypatch, offers, sees):
    hosts = [HostStatus(name="mac", capabilities=each) for each in offers]
    monkeypatch.setattr(gateway, "hosts", lambda: hosts)
    can = capabilities_of(ServedModel(name="eye", kind="vision"), Traits())
    assert (can.vision, can.image_input.supported) == (sees, sees)


@pytest.mark.django_db
def test_a_gateway_without_the_files_remembers_what_a_host_reported():
    model = ServedModel.objects.create(name="far", source="/on/a/worker")
    assert model.traits == Traits(None, None)
    status = ModelStatus(
        name="far", state="ready", kind="text", source=model.source, context_length=99, reasons=True
    )
    for hosts in ([HostStatus(name="mac", models=(status,))], []):
        replan(hosts)
        model.refresh_from_db()
        assert model.traits == Traits(99, True)
    model.context_limit = 50
    assert model.traits.context_length == 50


@pytest.mark.django_db
def test_tools_are_not_listed_while_the_format_fails_its_proof():
    model = ServedModel.objects.create(name="far", source="/on/a/worker")
    for warning in ("No tool format can read a call.", ""):
        status = ModelStatus(name="far", state="ready", kind="text", context_length=99, tool_warning=warning)
        replan([HostStatus(name="mac", models=(status,))])
        model.refresh_from_db()
        can = capabilities_of(model, model.traits)
        assert can.function_calling == ("tools" in parameters_of(can)) == (not warning)
        assert "response_format" in parameters_of(can)


def test_a_volume_that_sleeps_does_not_hold_up_the_list(tmp_path, monkeypatch):
    model, config = ServedModel(name="far", source=str(tmp_path)), tmp_path / "config.json"
    config.write_text('{"max_position_embeddings": 99}')
    eventually(lambda: model.traits.context_length == 99)
    monkeypatch.setattr(files, "WAIT_SECONDS", 0.01)
    os.mkfifo(asleep := tmp_path / "tokenizer.json")  # Opening it waits for a writer.
    config.write_text('{"max_position_embeddings": 77}')
    assert [model.traits.context_length for _ in range(3)] == [99] * 3
    with asleep.open("wb"):
        asleep.unlink()
    monkeypatch.undo()
    eventually(lambda: model.traits.context_length == 77)

from pathlib import Path

import pytest

from hosting.accounts.models import User
from hosting.catalog.models import ServedModel
from hosting.catalog.registration import register
from hosting.workers.models import Worker
from inference.status import Files, HostStatus, ModelStatus
from tests.dashboard.pages import MODELS, words

NO_ALIASES = {"aliases-TOTAL_FORMS": 0, "aliases-INITIAL_FORMS": 0}


def add(client, **fields):
    return client.post(f"{MODELS}add/", NO_ALIASES | fields)


def edit(client, model, **fields):
    form = NO_ALIASES | {"name": model.name, "source": model.source} | fields
    page = words(client.post(f"{MODELS}{model.pk}/change/", form, follow=True))
    model.refresh_from_db()
    return page


def test_a_model_is_named_after_its_source(as_admin, tmp_path):
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).touch()
    add(as_admin, source="https://huggingface.co/owner/small")
    add(as_admin, source=str(tmp_path))
    assert set(ServedModel.objects.values_list("name", flat=True)) == {"owner/small", tmp_path.name}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"source": "not a source"}, "neither a folder nor a hub id"),
        ({"source": "/no/such/folder"}, "does not exist"),
        ({"source": "/"}, "Give the model a name"),
        ({"source": "~nouser/x"}, "cannot be a folder"),
        ({"source": "x" * 300}, "neither a folder nor a hub id"),
        ({"source": "/" + "x" * 300}, "cannot be a folder"),
        ({"source": str(Path(__file__).parent)}, "has no config.json"),
        ({"source": "owner/small", "adapter": str(Path(__file__).parent)}, "has no adapter_config.json"),
        ({"source": __file__}, "is a file"),
        ({"source": "owner/small", "adapter": "~nouser/x"}, "cannot be a folder"),
        ({"source": "owner/small", "name": "x" * 300}, "at most 200 characters"),
        ({"source": "a/b", "aliases-TOTAL_FORMS": 1, "aliases-0-name": "a/b"}, "A model has this name"),
        ({"source": "owner/small", "name": "a b"}, "Use letters, digits"),
        ({"source": "owner/small", "temperature": 3}, "less than or equal to 2"),
    ],
)
def test_a_wrong_model_is_refused_with_the_reason(as_admin, fields, complaint):
    assert complaint in words(add(as_admin, **fields))
    assert not ServedModel.objects.exists()


def test_a_source_is_not_added_twice_under_one_name(as_admin):
    add(as_admin, source="owner/small")
    assert "already exists" in words(add(as_admin, source="owner/small"))


def test_an_admin_sets_aliases_and_defaults(as_admin):
    model = ServedModel.objects.create(name="small", source="owner/small")
    form = {"source": "owner/small", "temperature": 0.2, "aliases-TOTAL_FORMS": 1, "aliases-0-name": "gpt-4o"}
    as_admin.post(f"{MODELS}{model.pk}/change/", NO_ALIASES | form)
    assert ServedModel.objects.get(aliases__name="gpt-4o").temperature == 0.2


def test_the_list_shows_what_each_host_says(as_admin, hosts):
    ServedModel.objects.create(name="small", source="owner/small")
    states = {
        "one": {"state": "ready", "tool_format": "hermes", "tool_warning": "Odd.", "context_length": 32768},
        "two": {"state": "downloading", "downloaded_bytes": 2**30, "download_bytes": 2**32},
        "three": {"state": "failed", "error": "Out of disk."},
    }
    hosts += [HostStatus(name=name, models=(ModelStatus(name="small", **x),)) for name, x in states.items()]
    hosts.append(HostStatus(name="four", missing_models=("small",)))
    page = words(as_admin.get(MODELS))
    assert "Odd. hermes tool format · 32,768 tokens of context" in page
    assert "two downloading 1.0 GB of 4.0 GB three failed Out of disk. The folder is missing on four" in page


def test_loading_without_a_host_says_so(as_admin):
    model = ServedModel.objects.create(name="small", source="owner/small")
    assert "No worker is connected" in words(as_admin.post(f"{MODELS}{model.pk}/load/", follow=True))


def test_a_model_that_has_its_own_name_as_an_alias_or_has_lost_its_folder_can_be_edited(as_admin, record):
    model = ServedModel.objects.create(name="small", source="/unplugged/small")
    alias = model.aliases.create(name="small")
    record(prompt_tokens=1)
    aliases = {"aliases-0-id": alias.pk, "aliases-0-name": "small"} | dict.fromkeys(NO_ALIASES, 1)
    edit(as_admin, model, top_k=5, **aliases)
    assert model.top_k == 5


def test_a_corrected_source_loads_and_corrects_the_name_in_limits_too(as_admin, member, hosts):
    model = ServedModel.objects.create(name="owner/smal", source="owner/smal")
    User.objects.filter(pk=member.pk).update(allowed_models=["owner/smal"])
    files = {model.spec.version: Files(missing=True)}
    hosts.append(HostStatus(name="mini", instance="a", missing_models=("owner/smal",), files=files))
    edit(as_admin, model, source="owner/small")
    generation = model.generation
    edit(as_admin, model, top_k=5)
    assert (model.name, model.warm_on, model.generation) == ("owner/small", "a", generation)
    assert User.objects.get(pk=member.pk).allowed_models == ["owner/small"]


def test_a_name_that_was_chosen_or_has_answered_stays_when_the_source_changes(as_admin, record):
    record(model="owner/used", prompt_tokens=1)
    for name, source in [("chosen", "owner/old"), ("owner/used", "owner/used")]:
        model = ServedModel.objects.create(name=name, source=source)
        edit(as_admin, model, source="owner/new")
        assert (model.name, model.source) == (name, "owner/new")


def test_trust_does_not_pass_to_another_source_unless_it_is_given_again(as_admin):
    model = ServedModel.objects.create(name="small", source="owner/a", trust_remote_code=True)
    edit(as_admin, model, source="https://huggingface.co/owner/a", trust_remote_code="on")
    assert model.trust_remote_code
    assert "is switched off" in edit(as_admin, model, source="owner/b", trust_remote_code="on")
    assert not model.trust_remote_code
    edit(as_admin, model, source="owner/c", trust_remote_code="on")
    assert model.trust_remote_code
    assert register("small", "owner/d", download=False, trust_remote_code=True).trust_remote_code
    assert not register("small", "owner/e", download=False).trust_remote_code


def test_its_page_shows_what_speculation_gained(as_admin, record):
    model = ServedModel.objects.create(name="small", source="someone/small")
    address = f"{MODELS}{model.pk}/change/"
    assert "accepted drafts" not in words(as_admin.get(address))
    record(completion_tokens=300, accepted_draft_tokens=250)
    record(completion_tokens=100)
    record(model="other", completion_tokens=900, accepted_draft_tokens=1)
    assert "62.5% of the 400 tokens" in words(as_admin.get(address))


@pytest.mark.parametrize(
    ("host", "reason"),
    [
        ({"missing_models": ("small",)}, "mini lacks the model's folder. An admin must restore"),
        ({"only_models": ("other",)}, "russet workers set"),
    ],
)
def test_loading_says_why_a_host_cannot(as_admin, hosts, host, reason):
    model = ServedModel.objects.create(name="small", source="/unplugged/small")
    hosts.append(HostStatus(name="mini", **host))
    page = words(as_admin.post(f"{MODELS}{model.pk}/load/", follow=True))
    assert reason in page
    assert "Loading small" not in page


def test_a_host_that_has_not_heard_of_an_edit_is_outdated(as_admin, hosts):
    ServedModel.objects.create(name="small", source="owner/new")
    status = ModelStatus(name="small", state="ready", source="owner/old", version="old", context_length=32768)
    hosts.append(HostStatus(name="mini", models=(status,)))
    page = words(as_admin.get(MODELS))
    assert "mini outdated" in page
    assert "32,768" not in page


def test_the_playground_opens_on_the_model_of_an_alias_and_on_no_other_for_an_unknown_name(as_admin):
    ServedModel.objects.create(name="first", source="owner/first")
    ServedModel.objects.create(name="second", source="owner/second").aliases.create(name="gpt-4o")
    assert "<option selected>second<" in as_admin.get("/playground/?model=gpt-4o").text
    page = words(as_admin.get("/playground/?model=absent"))
    assert "There is no model “absent”" in page
    assert "Choose one first second" in page


def test_an_edit_of_a_model_in_use_shows_what_still_serves_and_can_be_reverted(as_admin, record):
    model = ServedModel.objects.create(name="small", source="owner/old")
    Worker.objects.create(name="studio")
    record(prompt_tokens=1)
    page = edit(as_admin, model, source="owner/new", workers=["studio"], replicas=1)
    assert "has loaded and answered. It is served from owner/old." in page
    assert "1 replica Only on studio" in page
    assert "stays as it is served" in words(as_admin.post(f"{MODELS}{model.pk}/revert/", follow=True))
    assert list(ServedModel.objects.values_list("source", "workers")) == [("owner/old", [])]


def test_an_alias_is_shared_compared_and_sent_back_in_one_step(as_admin, record):
    def save(targets):
        return words(as_admin.post("/admin/aliases/", {"name": "chat", "targets": targets}, follow=True))

    for name in ("old", "new"):
        ServedModel.objects.create(name=name, source=f"owner/{name}")
    record(model="new", alias="chat", status="failed")
    record(model="new", alias="chat", finish_reason="length")
    assert "There is no model" in save("old=90 nwe=10")
    assert "new 10.0% 2 50.0% 0.0% length 50.0%" in save("old=90 new=10")
    page = save("old")
    assert "chat now goes to old." in page
    assert "new former 2 50.0%" in page

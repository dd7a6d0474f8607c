import pytest

from hosting.catalog.models import ServedModel
from inference.status import HostStatus, ModelStatus
from tests.dashboard.pages import MODELS, words

NO_ALIASES = {"aliases-TOTAL_FORMS": 0, "aliases-INITIAL_FORMS": 0}


def add(client, **fields):
    return client.post(f"{MODELS}add/", NO_ALIASES | fields)


def test_a_model_is_named_after_its_source(as_admin, tmp_path):
    add(as_admin, source="https://huggingface.co/owner/small")
    add(as_admin, source=str(tmp_path))
    assert set(ServedModel.objects.values_list("name", flat=True)) == {"owner/small", tmp_path.name}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"source": "not a source"}, "neither a folder nor a hub id"),
        ({"source": "/no/such/folder"}, "does not exist"),
        ({"source": "/"}, "Give the model a name"),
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
        "one": {"state": "ready", "tool_format": "hermes", "context_length": 32768},
        "two": {"state": "downloading", "downloaded_bytes": 2**30, "download_bytes": 2**32},
        "three": {"state": "failed", "error": "Out of disk."},
    }
    hosts += [HostStatus(name=name, models=(ModelStatus(name="small", **x),)) for name, x in states.items()]
    hosts.append(HostStatus(name="four", lacking=("small",)))
    page = words(as_admin.get(MODELS))
    assert "hermes tool format · 32,768 tokens of context" in page
    assert "two downloading 1.0 GB of 4.0 GB three failed Out of disk. The folder is missing on four" in page


def test_loading_without_a_host_says_so(as_admin):
    model = ServedModel.objects.create(name="small", source="owner/small")
    assert "No host can load small" in words(as_admin.post(f"{MODELS}{model.pk}/load/", follow=True))

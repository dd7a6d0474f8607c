"""What gateways refuse, plan and show for a split model, given what its workers say."""

import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command
from msgspec.structs import replace

from hosting.catalog.editing import edit_model, model_values
from hosting.catalog.models import ServedModel
from hosting.catalog.placement import placement_of
from hosting.catalog.problems import problems_of
from hosting.core.environment import fleet_settings
from hosting.gateway.planning import replan
from hosting.workers.models import Worker
from inference.eligibility import eligible_hosts
from inference.environment import SettingError
from inference.fleet.links import LinkEnd
from inference.fleet.messages import ProbeLink
from inference.problems import JobError
from inference.settings import WorkerSettings
from inference.status import HostStatus, ModelStatus
from tests.dashboard.pages import MODELS, words

GIB = 2**30


@pytest.fixture
def model(db, monkeypatch):
    for module in ("served", "sources", "workers"):
        monkeypatch.setattr(
            f"hosting.catalog.models.{module}.fleet_settings",
            replace(fleet_settings, redis_url="redis://unused"),
        )
    Worker.objects.bulk_create(Worker(name=name) for name in ("air", "pro", "studio"))
    edit_model(
        model := ServedModel(name="big", source="/big"), {"workers": ["Studio", "pro"], "split": "Pipeline"}
    )
    return model


def host(name, model=None, share="", **fields):
    copy = model and ModelStatus(
        name="big", state="ready", version=model.spec.version, share=share, weights_bytes=10 * GIB
    )
    return HostStatus(name=name, memory_budget=16 * GIB, models=(copy,) if copy else (), **fields)


@pytest.mark.parametrize(
    ("values", "field", "cure"),
    [
        ({"workers": ["pro", "PRO"]}, "workers", "at least two workers"),
        ({"workers": []}, "workers", "--split off"),
        ({"replicas": 2}, "replicas", "--pin"),
        ({"draft": "/small"}, "draft", "--draft off"),
        ({"split": "tensor", "adapter": "/lora"}, "adapter", "--split pipeline"),
        ({"kind": "vision"}, "split", "--kind text"),
        ({"kind": "embedding"}, "split", "--replicas"),
        ({"split": "layers"}, "split", "pipeline, tensor"),
    ],
)
def test_what_cannot_be_split_is_refused_by_name(model, values, field, cure):
    with pytest.raises(ValidationError) as refusal:
        edit_model(model, values)
    assert cure in refusal.value.message_dict[field][0]


def test_the_command_sets_a_split_and_takes_it_off(model):
    for option, expected in (("tensor", "tensor"), ("OFF", "")):
        call_command("models", "add", "big", "/big", "--no-download", "--split", option)
        assert model_values(ServedModel.objects.get())["split"] == expected


def test_a_group_is_its_leader_and_needs_a_link_between_machines(model):
    def eligible(studio, pro):
        return [
            x.name
            for x in eligible_hosts(model.spec, [host("air"), host("pro", **pro), host("studio", **studio)])
        ]

    assert eligible({"peer_address": "10.0.0.1"}, {"peer_address": "10.0.0.1"}) == ["studio"]
    linked = {"peer_address": "10.0.0.1", "link_address": "192.168.9.1"}
    assert eligible(linked, {"peer_address": "10.0.0.2", "link_address": "192.168.9.2"}) == ["studio"]
    for link_address in ("", "127.0.0.1"):
        with pytest.raises(JobError, match=r"group: pro has no link address\. .* RUSSET_LINK_ADDRESS"):
            eligible(linked, {"peer_address": "10.0.0.2", "link_address": link_address})


def test_the_old_group_serves_until_one_with_other_workers_has_answered(model):
    replan([host("studio", model), host("pro", model)])
    model.refresh_from_db()
    assert model.plan.weights_bytes == 20 * GIB
    edit_model(model, {"workers": ["studio", "air"]})
    desired_on = placement_of(ServedModel.objects.all())
    groups = {
        name: [x.spec.group[1] for x in desired_on(host(name)).models] for name in ("studio", "pro", "air")
    }
    assert groups == {"studio": ["pro", "air"], "pro": ["pro"], "air": ["air"]}


def test_the_dashboard_shows_each_share_and_who_is_missing(model, admin_client, monkeypatch):
    hosts = [host("studio", model, "layers 1 to 24", link_address="192.168.9.1")]
    monkeypatch.setattr("hosting.dashboard.catalog.copies.gateway.hosts", lambda: hosts)
    (problem,) = problems_of(*replan(hosts))
    assert problem.title == "The group of the model big is incomplete"
    page = words(admin_client.get(MODELS))
    assert "Pipeline split over studio, pro" in page
    assert "Leads · layers 1 to 24 · 10.0 GB of weights · link on 192.168.9.1" in page
    assert "pro missing It is not connected." in page

    form = {"aliases-TOTAL_FORMS": 0, "aliases-INITIAL_FORMS": 0, "name": "big", "source": "/big"}
    admin_client.post(f"{MODELS}{model.pk}/change/", form | {"workers": ["pro", "studio"], "split": "tensor"})
    assert list(ServedModel.objects.values_list("workers", "split")) == [(["studio", "pro"], "tensor")]


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "10.0.0.1:5000", "studio.local", "255.255.255.255"])
def test_a_link_address_is_one_address(address):
    with pytest.raises(SettingError, match="RUSSET_LINK_ADDRESS"):
        LinkEnd(WorkerSettings(link_address=address))


async def test_a_links_test_answers_only_the_worker_that_was_told_of_it():
    ours, theirs = LinkEnd(WorkerSettings()), LinkEnd(WorkerSettings())
    for password, has_speed in ((b"1" * 16, True), (b"2" * 16, False)):
        opened = await theirs.probe(ProbeLink(1, b"1" * 16))
        assert opened.endpoint[0] == "127.0.0.1"
        report = await ours.probe(ProbeLink(2, password, opened.endpoint))
        assert (report.bytes_per_second > 0, not report.error) == (has_speed, has_speed)


def test_a_link_is_offered_on_a_port_that_no_outgoing_connection_will_take():
    end = LinkEnd(WorkerSettings())
    assert all(int(end.free_address().rpartition(":")[2]) < 32_768 for _ in range(50))

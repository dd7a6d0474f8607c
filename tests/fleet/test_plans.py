"""The plans that gateways work out, from hosts that do as they are told."""

import pytest
from django.core.exceptions import ValidationError
from msgspec.structs import replace

from hosting.audit.models import Entry
from hosting.catalog.editing import edit_model
from hosting.catalog.models import ServedModel
from hosting.catalog.placement import placement_of
from hosting.catalog.problems import problems_of
from hosting.core.environment import fleet_settings
from hosting.gateway.planning import replan
from hosting.operations.configuration.applying import apply
from hosting.operations.configuration.document import exported, parse
from hosting.records.models import Request
from hosting.workers import steering
from hosting.workers.models import Worker
from inference.bases import base_of
from inference.status import Files, HostStatus, ModelStatus
from tests.support.hub import Hub

GIB = 2**30
WEIGHTS = 10 * GIB


class Macs:
    """Each `step` plans once, and each Mac then does one thing that its desired state asks for."""

    def __init__(self, **budgets):
        self.hosts = {}
        self.disks = {}  # The revision of every folder on a Mac.
        self.kind = "text"  # Of every model.
        self.broken = set()  # Sources that fail to load, and Macs that load nothing.
        self.gone = set()  # Folders that no Mac has.
        for name, gib in budgets.items():
            self.join(name, gib)

    def join(self, name, gib):
        Worker.objects.get_or_create(name=name)
        self.hosts[name] = HostStatus(name=name, instance=name, memory_budget=gib * GIB)

    def step(self):
        desired_on = placement_of(replan(list(self.hosts.values())))
        self.hosts = {name: self._obey(host, desired_on(host).models) for name, host in self.hosts.items()}

    def settle(self):
        for _ in range(15):
            self.step()

    def serving(self, name="m"):
        model = ServedModel.objects.get(name=name).served
        allowed = (host for host in self.hosts.values() if model.may_be_on(host.name))
        return {x.name for x in allowed if (copy := x.copy_of(model.spec)) and copy.state == "ready"}

    def _obey(self, host, desired):
        files = Files(revision=self.disks.get(host.name, "one"), weights_bytes=WEIGHTS, kind=self.kind)
        copies = []
        for each in desired:
            spec, copy = each.spec, host.copy_of(each.spec)
            if spec.source in self.gone:
                continue
            if each.residency == "spare" or not (copy or each.residency in ("pinned", "trial")):
                continue
            if copy is None:
                copy = ModelStatus(
                    name=spec.name, version=spec.version, state="loading", revision=files.revision
                )
            elif {spec.source, host.name} & self.broken or host.memory_budget < WEIGHTS:
                copy = replace(copy, state="failed", error="It is damaged.")
            else:
                copy = replace(copy, state="ready", weights_bytes=WEIGHTS, answered=each.residency == "trial")
                copy = replace(copy, base=base_of(spec))
            if each.residency == "trial" and not copy.error and host.memory_budget < 2 * WEIGHTS:
                copies = [x for x in copies if x.name != spec.name]  # The old version gives way.
            copies.append(copy)
        return replace(
            host,
            models=tuple(copies),
            memory_used=sum(copy.weights_bytes for copy in copies),
            files={x.spec.version: replace(files, missing=x.spec.source in self.gone) for x in desired},
        )


@pytest.fixture(autouse=True)
def in_a_fleet(db, monkeypatch):
    for module in (
        "hosting.catalog.models.served",
        "hosting.catalog.models.sources",
        "hosting.gateway.planning",
    ):
        monkeypatch.setattr(f"{module}.fleet_settings", replace(fleet_settings, redis_url="redis://unused"))


def edit(name="m", **values):
    model = ServedModel.objects.filter(name=name).first() or ServedModel(name=name, source=f"/{name}")
    edit_model(model, values)
    return model


def problems(name="m"):
    return {each.kind: each.detail for each in problems_of(ServedModel.objects.get(name=name))}


def test_replicas_go_where_there_is_most_room_and_come_back_when_a_mac_goes():
    macs = Macs(air=8, mini=16, pro=32, studio=64)
    edit(replicas=2)
    macs.settle()
    assert macs.serving() == {"pro", "studio"}
    del macs.hosts["studio"]
    macs.settle()
    assert (macs.serving(), problems()) == ({"mini", "pro"}, {})
    macs.join("studio", 64)
    macs.settle()
    assert macs.serving() == {"mini", "pro"}
    edit(replicas=1)
    macs.settle()
    assert macs.serving() == {"pro"}


@pytest.mark.parametrize("keeping", [{"replicas": 1}, {"pinned": True}])
def test_a_vision_model_is_kept_only_where_the_extra_is(keeping):
    macs = Macs(full=16, plain=64)
    macs.hosts["full"] = replace(macs.hosts["full"], capabilities=("pictures",))
    macs.kind = "vision"
    edit()
    macs.step()
    edit(**keeping)
    macs.settle()
    assert macs.serving() == {"full"}


def test_models_that_are_placed_together_spread_out():
    macs = Macs(one=16, two=16)
    edit("a", replicas=1), edit("b", replicas=1)
    macs.settle()
    assert macs.serving("a") | macs.serving("b") == {"one", "two"}


def test_replicas_with_one_base_stay_together_and_count_it_once():
    macs = Macs(one=16, two=16)
    edit("a", replicas=1)
    macs.settle()
    edit("b", source="/a", context_limit=2000, replicas=1)
    macs.settle()
    assert (macs.serving("b"), problems("b")) == (macs.serving("a"), {})
    edit("a", replicas=2), edit("b", replicas=2)
    macs.settle()
    assert macs.serving("a") == macs.serving("b") == {"one", "two"}


def test_too_few_replicas_are_explained_for_each_worker():
    macs = Macs(air=8, bad=64, gone=64, mini=16, other=64, resting=64)
    macs.broken.add("bad")
    del macs.hosts["gone"]
    macs.hosts["resting"] = replace(macs.hosts["resting"], drained=True)
    edit(replicas=3, workers=["air", "bad", "gone", " MINI", "resting"])
    macs.settle()
    assert macs.serving() == {"mini"}
    assert problems()["too_few_copies"] == (
        "Only 1 of 3 copies can be kept loaded: air has too little memory (8 GiB, for 10 GiB); bad cannot "
        "load it (It is damaged); gone is not connected; resting is drained for maintenance."
    )


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"workers": ["stdio"]}, "There is no worker 'stdio'. The workers are air, studio."),
        ({"workers": ["studio"], "replicas": 2}, "2 copies need as many workers"),
        ({"workers": ["air"]}, "Its weights need 10 GiB, and the largest of these has 8 GiB"),
        ({"replicas": -1}, "greater than or equal to 0"),
    ],
)
def test_an_impossible_placement_is_refused(values, complaint):
    macs = Macs(air=8, studio=64)
    Worker.objects.filter(name="air").update(last_status={"memory_budget": 8 * GIB})
    edit(replicas=1)
    macs.settle()
    with pytest.raises(ValidationError) as refusal:
        edit(**values)
    assert complaint in refusal.value.messages[0]


@pytest.mark.parametrize(("gib", "fewest_serving"), [(64, 3), (16, 1)])
def test_a_change_keeps_the_model_served_and_takes_one_mac_at_a_time(gib, fewest_serving):
    macs = Macs(a=gib, b=gib, c=gib)
    edit(pinned=True)
    macs.settle()
    edit(source="/new")
    seen = []
    for _ in range(15):
        macs.step()
        seen.append(len(macs.serving()))
        assert sum(all(x.state != "ready" for x in host.models) for host in macs.hosts.values()) <= 1
    assert (min(seen), seen[-1]) == (fewest_serving, 3)
    assert ServedModel.objects.get().served.source == "/new"
    assert Entry.objects.filter(action="switch").count() == 1


def test_a_change_that_fails_touches_one_mac_and_can_be_tried_again_or_reverted():
    macs = Macs(a=64, b=64)
    edit(pinned=True)
    macs.settle()
    macs.broken.add("/typo")
    edit(source="/typo")
    model = edit(context_limit=100)
    macs.settle()
    assert (macs.serving(), model.served.spec.context_limit) == ({"a", "b"}, None)
    assert "the old one stays. On a: It is damaged." in problems()["change_failed"]
    steering.load(model, list(macs.hosts.values()))
    assert problems() == {}
    macs.settle()
    assert Entry.objects.filter(action="switch_failed").count() == 2
    steering.revert(model)
    assert (model.source, model.context_limit, problems()) == ("/m", None, {})


@pytest.mark.parametrize("fate", ["gone", "broken"])
def test_requests_go_to_an_edit_at_once_only_while_the_old_version_cannot_be_served(fate):
    def asked_of():
        return ServedModel.objects.get().for_requests.source

    macs = Macs(a=64, b=64)
    edit(pinned=True)
    macs.settle()
    getattr(macs, fate).add("/m")
    macs.settle()
    macs.broken.add("/typo")
    edit(source="/typo")
    assert asked_of() == "/typo"
    macs.settle()
    assert asked_of() == "/m"
    edit(source="/new")
    assert asked_of() == "/new"
    assert ServedModel.objects.get().for_requests.served_revision is None

    edit(source="/typo")
    getattr(macs, fate).remove("/m")
    macs.settle()
    assert macs.serving() == {"a", "b"}
    edit(source="/new")
    assert asked_of() == "/m"


@pytest.mark.parametrize(
    ("before", "after", "serving"),
    [
        ({"workers": ["a"], "pinned": True}, {"workers": ["b", "c"]}, {"b", "c"}),
        ({"replicas": 1}, {"workers": ["b", "c"], "replicas": 2}, {"b", "c"}),
        ({"pinned": True}, {"workers": ["b"]}, {"b"}),
        ({"workers": ["a"], "replicas": 1}, {"workers": ["c"], "source": "/new"}, {"c"}),
    ],
)
def test_a_model_is_served_throughout_a_move(before, after, serving):
    macs = Macs(a=64, b=16, c=16)
    edit(**before)
    macs.settle()
    edit(**after)
    for _ in range(15):
        assert macs.serving()
        macs.step()
    assert macs.serving() == {host.name for host in macs.hosts.values() if host.models} == serving
    assert not ServedModel.objects.get().plan.change


@pytest.mark.parametrize(
    ("target", "why"), [("bad", "It is damaged"), ("gone", "not connected"), ("odd", "another revision")]
)
def test_a_model_that_cannot_move_stays_where_it_is(target, why):
    macs = Macs(a=64, bad=64, gone=64, odd=64)
    macs.broken.add("bad")
    macs.disks["odd"] = "two"
    del macs.hosts["gone"]
    edit(workers=["a"], replicas=1)
    macs.settle()
    model = edit(workers=[target])
    macs.settle()
    assert (macs.serving(), [*problems()]) == ({"a"}, ["change_failed"])
    assert f"It cannot move to {target}" in problems()["change_failed"]
    assert why in problems()["change_failed"]
    steering.revert(model)
    assert (model.workers, problems()) == (["a"], {})


def test_the_replicas_of_a_move_are_not_asked_of_the_workers_that_it_leaves():
    macs = Macs(a=64, b=64, c=64)
    edit(workers=["a"], replicas=1)
    macs.settle()
    model = edit(workers=["b", "c"], replicas=2)
    macs.step()
    assert problems() == {}
    steering.revert(model)
    assert (model.workers, model.replicas) == (["a"], 1)


def test_a_move_waits_neither_for_a_dead_mac_nor_to_add_one():
    macs = Macs(a=64, b=64)
    edit(workers=["a"], replicas=1)
    macs.settle()
    assert edit(workers=["a", "b"]).served.workers == ["a", "b"]
    edit(workers=["a"])
    macs.settle()
    del macs.hosts["a"]
    edit(workers=["b"])
    macs.step()
    assert ServedModel.objects.get().for_requests.workers == ["b"]


def test_a_model_is_not_placed_only_on_workers_that_are_invited_for_others():
    Macs(laptop=16, studio=64)
    Worker.objects.filter(name="laptop").update(allowed_models=["small"])
    edit(workers=["laptop", "studio"])
    with pytest.raises(ValidationError, match="`russet workers set laptop --models small,m`"):
        edit(workers=["laptop"])
    placing = "[models.m]\nworkers = ['laptop']\n"
    for table in ("", "[workers.studio]", "[workers.laptop]\nallowed_models = ['small']"):
        with pytest.raises(ValidationError, match=r"add m to workers\.laptop\.allowed_models"):
            apply(parse(placing + table), prune=False, dry_run=False)
    apply(parse(placing + "[workers.laptop]\nallowed_models = ['m']"), prune=False, dry_run=False)
    assert ServedModel.objects.get().workers == ["laptop"]

    Worker.objects.filter(name="laptop").update(allowed_models=["small"])
    document = exported()
    ServedModel.objects.all().delete()
    assert "+ models.m" in apply(document, prune=False, dry_run=False).changes


def test_a_version_is_kept_from_its_first_request_on():
    edit()
    Request.objects.create(id="first", model="m")
    assert edit(source="/typo").served.source == "/m"


def test_a_version_that_never_loaded_is_replaced_at_once():
    edit()
    assert edit(source="/new").served.source == "/new"


def test_a_worker_with_other_files_is_left_out_even_while_the_others_are_away():
    macs = Macs(a=16, b=16, c=64)
    macs.disks["c"] = "two"
    edit()
    macs.settle()
    model = edit(replicas=2)
    macs.settle()
    assert macs.serving() == {"a", "b"}
    assert "The files on c differ from those on a, b" in problems()["files_differ"]
    del macs.hosts["a"], macs.hosts["b"]
    macs.settle()
    assert macs.serving() == set()
    steering.update(model)
    macs.settle()
    assert (macs.serving(), ServedModel.objects.get().served_revision) == ({"c"}, "two")


def test_a_source_that_the_hub_did_not_resolve_takes_the_commit_that_most_workers_have():
    model = edit(source="owner/private")
    commits = {"a": "1" * 40, "b": "2" * 40, "c": "2" * 40}
    files = {name: {model.spec.version: Files(commits={model.source: x})} for name, x in commits.items()}
    (model,) = replan([HostStatus(name=name, files=each) for name, each in files.items()])
    assert model.served.spec.source == f"owner/private@{'2' * 40}"


@pytest.mark.parametrize("field", ["source", "adapter", "draft"])
def test_a_change_to_a_repository_that_the_hub_lacks_is_refused(monkeypatch, tmp_path, field):
    with Hub({}) as hub:
        hub.stand_in(monkeypatch, tmp_path)
        assert edit(source="team/private", replicas=1).commits == {}  # Its workers may have a token.
        Macs(pro=32).settle()
        with pytest.raises(ValidationError, match=f"{field}.*has no team/modle.*HF_TOKEN"):
            edit(**{field: "team/modle"})
        assert [*edit(**{field: f"team/secret@{'d' * 40}"}).commits.values()] == ["d" * 40]


def test_a_worker_cannot_choose_the_commit_whose_code_is_trusted(monkeypatch):
    model = edit(source="owner/private", trust_remote_code=True)
    files = {model.spec.version: Files(commits={model.source: "2" * 40})}
    hosts = [HostStatus(name="laptop", files=files)]
    settings = "hosting.gateway.planning.fleet_settings"
    monkeypatch.setattr(settings, replace(fleet_settings, redis_url="redis://unused"))
    assert replan(hosts)[0].commit == ""
    monkeypatch.setattr(settings, replace(fleet_settings, redis_url=""))  # The host is the gateway's own.
    assert replan(hosts)[0].commit == "2" * 40


def test_a_worker_cannot_move_a_commit_or_speak_of_a_model_that_is_not_its_own():
    pinned, private = edit(source=f"owner/m@{'1' * 40}"), edit("other", source="owner/private")
    files = {each.spec.version: Files(commits={each.source: "2" * 40}) for each in (pinned, private)}
    catalog = replan([HostStatus(name="laptop", files=files, only_models=("m",))])
    assert [model.commit for model in catalog] == ["1" * 40, ""]


def test_settled_plans_cost_no_write(django_assert_num_queries):
    macs = Macs(a=16, b=16)
    edit(replicas=1)
    macs.settle()
    with django_assert_num_queries(3):
        macs.step()

"""What the pages tell an admin about teams, keys and refusals, also when a form has been open for long."""

from html.parser import HTMLParser
from importlib import import_module

import pytest
from django.apps import apps

from hosting.accounts.callers import identify
from hosting.accounts.models import Membership, Team, User
from hosting.audit.models import Entry
from hosting.catalog.models import ServedModel
from hosting.core.errors import ApiError
from hosting.gateway.lookup import find_model
from tests.dashboard.pages import KEYS, MODELS, USERS, signed_in, words

TEAMS = "/admin/accounts/team/"


class Form(HTMLParser):
    """What a browser would send from a page's edit form."""

    def __init__(self, response):
        super().__init__()
        self.data = {}
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag == "select":
            self.select = None if "disabled" in given else given.get("name")
        elif tag == "option" and "selected" in given and self.select:
            self.data[self.select] = given["value"]
        elif tag == "input" and "name" in given and (given.get("type") != "checkbox" or "checked" in given):
            self.data[given["name"]] = given.get("value", "on" if "checked" in given else "")


def places(team):
    return dict(team.memberships.values_list("user__username", "is_manager"))


def test_a_teams_form_is_saved_though_a_member_has_left(cast):
    admin, address = signed_in(cast.admin), f"{TEAMS}{cast.research.pk}/change/"
    form = Form(admin.get(address)).data
    cast.manager.memberships.get().delete()
    form |= {"memberships-1-is_manager": "on", "memberships-2-user": cast.outsider.pk}
    refused = admin.post(address, form | {"memberships-TOTAL_FORMS": 3, "name": "sales"})
    assert "already" in words(refused)
    assert admin.post(address, Form(refused).data | {"name": "science"}).status_code == 302
    assert places(Team.objects.get(name="science")) == {"member": True, "outsider": False}


def test_a_teams_form_undoes_nothing_that_was_done_meanwhile(cast):
    admin, address = signed_in(cast.admin), f"{TEAMS}{cast.research.pk}/change/"
    form = Form(admin.get(address)).data
    cast.manager.memberships.get().delete()
    cast.member.memberships.update(is_manager=True)
    Membership.objects.create(team=cast.research, user=cast.outsider)
    assert "lost 1 of its memberships" in words(admin.post(address, form, follow=True))
    assert places(cast.research) == {"member": True, "outsider": False}


def test_a_models_form_is_saved_though_an_alias_has_gone(cast):
    model = ServedModel.objects.get(name="small")
    alias = model.aliases.create(name="old")
    admin, address = signed_in(cast.admin), f"{MODELS}{model.pk}/change/"
    form = Form(admin.get(address)).data
    alias.delete()
    assert admin.post(address, form | {"temperature": 0.5}).status_code == 302
    model.refresh_from_db()
    assert (model.temperature, model.aliases.count()) == (0.5, 0)


def test_an_embedding_models_form_offers_only_the_sampling_that_is_set(cast):
    ServedModel.objects.filter(name="small").update(kind="embedding", top_k=5)
    admin = signed_in(cast.admin)
    large, small = (Form(admin.get(f"{MODELS}{x.pk}/change/")).data for x in ServedModel.objects.all())
    assert ("temperature" in large, "temperature" in small, "top_k" in small) == (True, False, True)


@pytest.mark.parametrize("is_from_an_older_release", [False, True])
def test_a_history_has_joins_managers_and_shares_whatever_was_renamed(cast, is_from_an_older_release):
    place = cast.member.memberships.get()
    place.is_manager, place.token_budget = True, 4321
    place.save()
    place.delete()
    for team, name in ((cast.research, "science"), (cast.sales, "research")):
        team.name = name
        team.save()
    Membership.objects.create(team=cast.sales, user=cast.admin)
    if is_from_an_older_release:
        Entry.objects.update(owners=None)
        import_module("hosting.audit.migrations.0004_owners").find_owners(apps, None)

    def history(address):
        entries = signed_in(cast.admin).get(f"{address}/history/", follow=True).context["cl"].result_list
        return [(entry.action, entry.target) for entry in entries if entry.kind == "membership"]

    members = [(action, "member in research") for action in ("delete", "update", "create")]
    assert history(f"{USERS}{cast.member.pk}") == members
    assert history(f"{TEAMS}{cast.research.pk}") == [*members, ("create", "manager in research")]


def test_a_key_that_can_use_no_model_is_blocked_and_says_why(cast):
    admin, key = signed_in(cast.admin), cast.keys["member"]
    User.objects.filter(pk=cast.member.pk).update(allowed_models=["large"])
    Team.objects.filter(pk=cast.research.pk).update(allowed_models=["small"])
    assert list(admin.get(f"{KEYS}?q=blocked").context["cl"].result_list) == [key]
    reason = "the user allows only large and the team research allows only small"
    assert reason in words(admin.get(f"{KEYS}{key.pk}/change/"))

    User.objects.filter(pk=cast.member.pk).update(allowed_models=["small", "deleted"])
    assert not admin.get(f"{KEYS}?q=blocked").context["cl"].result_list
    ServedModel.objects.get(name="small").delete()
    assert "no registered model is allowed" in words(admin.get(f"{USERS}{cast.member.pk}/change/"))


@pytest.mark.parametrize("name", ["large", "big"])
@pytest.mark.parametrize(
    "whose", ["the user", "the key", "the user's share of the team", "the team research"]
)
def test_a_refusals_cause_names_the_list_and_its_message_does_not(cast, whose, name):
    ServedModel.objects.get(name="large").aliases.create(name="big")
    caller = identify(cast.secrets["member"])
    (holder,) = (each for each in caller.limit_holders if each.in_a_sentence == whose)
    holder.allowed_models = ["small"]
    with pytest.raises(ApiError) as refused:
        find_model(name, caller)
    assert refused.value.cause == f"large is not among the allowed models of {whose}."
    assert "allowed" not in str(refused.value.as_openai())

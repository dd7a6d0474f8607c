"""An outside model and its fallbacks, as the dashboard edits and shows them."""

from django.urls import reverse

from hosting.catalog.models import ServedModel

NO_ALIASES = {"aliases-TOTAL_FORMS": 0, "aliases-INITIAL_FORMS": 0}


def test_an_outside_model_is_added_shown_and_kept_from_a_local_only_member(as_admin, as_member, member):
    add = reverse("admin:catalog_servedmodel_add")
    outside = {"upstream": "http://127.0.0.1:9/v1/", "key_env": "NOT_SET_ANYWHERE"} | NO_ALIASES
    assert as_admin.post(add, outside | {"source": "gpt-far"}).status_code == 302
    fallbacks = {"fallbacks": "gpt-far,", "fallback_on": ["busy"], "fallback_wait": ""}
    assert as_admin.post(add, outside | fallbacks | {"source": "a:b", "name": "m"}).status_code == 302
    model = ServedModel.objects.get(name="m")
    assert (model.source, model.fallbacks, model.fallback_on) == ("a:b", ["gpt-far"], ["busy"])
    change = reverse("admin:catalog_servedmodel_change", args=[model.pk])
    form = as_admin.get(change).text
    assert 'value="gpt-far"' in form
    assert ('name="pinned"' in form, 'name="kv_bits"' in form) == (False, False)
    as_admin.post(change, outside | fallbacks | {"source": "a:b", "name": "m", "prompt_price": 3})
    assert ServedModel.objects.get(name="m").prompt_price == 3
    listing = as_admin.get(reverse("admin:catalog_servedmodel_changelist")).text
    assert "NOT_SET_ANYWHERE is not set" in listing
    assert "Falls back to gpt-far (busy)" in listing

    assert "gpt-far" in as_member.get(reverse("playground")).text
    member.local_only = True
    member.save()
    assert "gpt-far" not in as_member.get(reverse("playground")).text

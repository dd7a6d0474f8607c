"""A team's pages say what single sign-on does to its members."""

from django.urls import reverse

from tests.administration.sso.conftest import configure
from tests.dashboard.pages import signed_in, words


def test_they_mark_the_lapsed_and_warn_of_adding_somebody_by_hand(cast):
    configure(oidc_teams="ml=Research, data=research")
    cast.member.link_identity("s1")
    cast.member.lapse()
    cast.outsider.link_identity("s2")
    admin, form = signed_in(cast.admin), reverse("admin:accounts_team_change", args=[cast.research.pk])
    page = words(admin.get(reverse("team", args=[cast.research.pk])))
    assert "member lapsed" in page
    assert "member (lapsed)" in words(admin.get(form))
    assert all("in the group ml or data" in text for text in (page, words(admin.get(form))))
    assert "Single sign-on" not in words(admin.get(reverse("team", args=[cast.sales.pk])))

    rows = {
        "memberships-TOTAL_FORMS": 1,
        "memberships-INITIAL_FORMS": 0,
        "memberships-0-user": cast.outsider.pk,
    }
    saved = admin.post(form, rows | {"name": "research", "budget_period": "month"}, follow=True)
    assert "Single sign-on will drop outsider" in words(saved)

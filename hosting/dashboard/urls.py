"""Every address that a person opens."""

from django.urls import path

from hosting.dashboard import admin, batches, playground
from hosting.dashboard.access import passwords, signin
from hosting.dashboard.access.sso import views as sso
from hosting.dashboard.people import account, managing, report

urlpatterns = [
    path("", signin.home, name="home"),
    path("admin/", admin.urls),
    path("account/", account.account, name="account"),
    path("account/keys/<int:key_id>/revoke/", account.revoke_key, name="revoke_key"),
    path("account/password/", passwords.ChangePassword.as_view(), name="change_password"),
    path("teams/<int:team_id>/", managing.team, name="team"),
    path("teams/<int:team_id>/members/<int:member_id>/", managing.member_limits, name="team_member"),
    path("teams/<int:team_id>/keys/<int:key_id>/", managing.key_limits, name="team_key"),
    path("teams/<int:team_id>/keys/<int:key_id>/revoke/", managing.revoke_key, name="team_key_revoke"),
    *batches.urlpatterns,
    path("usage/", report.report, name="usage"),
    path("sso/", sso.start, name="sso"),
    path("sso/callback/", sso.callback, name="sso_callback"),
    path("welcome/<uidb64>/<token>/", passwords.SetPassword.as_view(), name="set_password"),
    path("playground/", playground.playground, name="playground"),
]

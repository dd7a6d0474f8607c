from django.urls import path

from hosting.api.admin import aliases, audit, batches, catalog, keys, teams, usage, users, workers

urlpatterns = [
    path("v1/admin/users", users.UsersView.as_view()),
    path("v1/admin/users/<str:username>", users.UserView.as_view()),
    path("v1/admin/users/<str:username>/erase", users.EraseView.as_view()),
    path("v1/admin/teams", teams.TeamsView.as_view()),
    path("v1/admin/teams/<str:name>", teams.TeamView.as_view()),
    path("v1/admin/teams/<str:name>/members/<str:username>", teams.MemberView.as_view()),
    path("v1/admin/keys", keys.KeysView.as_view()),
    path("v1/admin/keys/<int:key_id>", keys.KeyView.as_view()),
    path("v1/admin/models", catalog.ModelsView.as_view()),
    path("v1/admin/models/<path:name>/load", catalog.LoadView.as_view()),
    path("v1/admin/models/<path:name>/unload", catalog.UnloadView.as_view()),
    path("v1/admin/models/<path:name>/update", catalog.UpdateView.as_view()),
    path("v1/admin/models/<path:name>/revert", catalog.RevertView.as_view()),
    path("v1/admin/models/<path:name>", catalog.RegisteredModelView.as_view()),
    path("v1/admin/aliases", aliases.AliasesView.as_view()),
    path("v1/admin/aliases/<path:name>", aliases.AliasView.as_view()),
    path("v1/admin/workers", workers.WorkersView.as_view()),
    path("v1/admin/workers/<str:name>", workers.WorkerView.as_view()),
    path("v1/admin/workers/<str:name>/drain", workers.DrainView.as_view()),
    path("v1/admin/workers/<str:name>/resume", workers.ResumeView.as_view()),
    path("v1/admin/workers/<str:name>/revoke", workers.RevokeView.as_view()),
    path("v1/admin/batches", batches.AllBatchesView.as_view()),
    path("v1/admin/batches/<str:batch_id>/cancel", batches.CancelAnyBatchView.as_view()),
    path("v1/admin/disks", workers.DisksView.as_view()),
    path("v1/admin/disks/prune", workers.PruneView.as_view()),
    path("v1/admin/usage", usage.UsageView.as_view()),
    path("v1/admin/audit", audit.AuditView.as_view()),
]

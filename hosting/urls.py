from django.urls import include, path

from hosting.api import docs

urlpatterns = [
    path("openapi.json", docs.openapi, name="openapi"),
    path("docs/", docs.page, name="docs"),
    path("", include("hosting.dashboard.urls")),
]

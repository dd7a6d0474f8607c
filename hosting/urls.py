from django.urls import include, path

from hosting.api import docs
from hosting.operations.metrics import metrics

urlpatterns = [
    path("openapi.json", docs.openapi, name="openapi"),
    path("docs/", docs.page, name="docs"),
    path("metrics", metrics, name="metrics"),
    path("", include("hosting.dashboard.urls")),
]

from django.urls import include, path

urlpatterns = [path("", include("hosting.dashboard.urls"))]

from django.urls import path, re_path

from hosting.api.model_list import ModelListView, ModelView
from hosting.api.not_found import NotFoundView
from hosting.api.tokens import TokenView
from hosting.dialects.chat.views import ChatView

urlpatterns = [
    path("v1/chat/completions", ChatView.as_view()),
    path("v1/models", ModelListView.as_view()),
    path("v1/models/<path:model>", ModelView.as_view()),
    path("v1/tokens", TokenView.as_view()),
    re_path(r"", NotFoundView.as_view()),
]

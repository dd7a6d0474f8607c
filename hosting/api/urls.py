from django.urls import path, re_path

from hosting.api import ollama_models
from hosting.api.admin import urls as admin
from hosting.api.model_list import ModelListView, ModelView
from hosting.api.not_found import NotFoundView
from hosting.api.tokens import TokenView
from hosting.batches import views as batches
from hosting.dialects.chat.views import ChatView
from hosting.dialects.completions.views import CompletionsView
from hosting.dialects.embeddings.views import EmbeddingsView
from hosting.dialects.infill.views import InfillView
from hosting.dialects.messages.views import CountTokensView, MessagesView
from hosting.dialects.ollama import views as ollama
from hosting.dialects.rerank.views import RerankV2View, RerankView
from hosting.dialects.responses.views import (
    CancelView,
    CompactView,
    InputItemsView,
    InputTokensView,
    ResponsesView,
    StoredResponseView,
)
from hosting.dialects.tokenizer.views import DetokenizeView, TokenizerInfoView, TokenizeView
from hosting.dialects.transcriptions.views import TranscriptionsView

urlpatterns = [
    path("v1/chat/completions", ChatView.as_view()),
    path("v1/responses", ResponsesView.as_view()),
    path("v1/responses/input_tokens", InputTokensView.as_view()),
    path("v1/responses/compact", CompactView.as_view()),
    path("v1/responses/<str:response_id>", StoredResponseView.as_view()),
    path("v1/responses/<str:response_id>/cancel", CancelView.as_view()),
    path("v1/responses/<str:response_id>/input_items", InputItemsView.as_view()),
    path("v1/messages", MessagesView.as_view()),
    path("v1/messages/count_tokens", CountTokensView.as_view()),
    path("v1/completions", CompletionsView.as_view()),
    path("v1/embeddings", EmbeddingsView.as_view()),
    path("v1/rerank", RerankView.as_view()),
    path("v2/rerank", RerankV2View.as_view()),
    path("v1/audio/transcriptions", TranscriptionsView.as_view()),
    path("v1/files", batches.FilesView.as_view()),
    path("v1/files/<str:file_id>", batches.FileView.as_view()),
    path("v1/files/<str:file_id>/content", batches.FileContentView.as_view()),
    path("v1/batches", batches.BatchesView.as_view()),
    path("v1/batches/<str:batch_id>", batches.BatchView.as_view()),
    path("v1/batches/<str:batch_id>/cancel", batches.CancelBatchView.as_view()),
    path("v1/models", ModelListView.as_view()),
    path("v1/models/<path:model>", ModelView.as_view()),
    path("v1/tokens", TokenView.as_view()),
    *admin.urlpatterns,
    path("tokenize", TokenizeView.as_view()),
    path("detokenize", DetokenizeView.as_view()),
    path("tokenizer_info", TokenizerInfoView.as_view()),
    path("infill", InfillView.as_view()),
    path("api/chat", ollama.OllamaChatView.as_view()),
    path("api/generate", ollama.OllamaGenerateView.as_view()),
    path("api/embed", ollama.OllamaEmbedView.as_view()),
    path("api/embeddings", ollama.OllamaEmbeddingView.as_view()),
    path("api/version", ollama_models.OllamaVersionView.as_view()),
    path("api/tags", ollama_models.OllamaTagsView.as_view()),
    path("api/ps", ollama_models.OllamaLoadedView.as_view()),
    path("api/show", ollama_models.OllamaShowView.as_view()),
    re_path(r"^api/(?:pull|push|create|copy|delete|blobs/.*)$", ollama.OllamaChangeView.as_view()),
    re_path(r"", NotFoundView.as_view()),
]

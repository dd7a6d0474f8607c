"""What Russet uses of other libraries without their promise: private names, internals, and errors' wording.

When an upgrade fails a test here, mend the module that the test names.
"""

import ast
import pkgutil
import re
from pathlib import Path
from types import SimpleNamespace

import daphne
import msgspec
import pytest
from llguidance import LLMatcher
from mlx_lm.models import cache
from tokenizers.models import BPE

from hosting.core.errors import ApiError
from hosting.transport.bodies import validate
from inference.runner import internals
from inference.runner.grammar.constraint import reason_in
from inference.runner.prompts.templates.template import Template

ROOT = Path(__file__).parent.parent

# Not documented, and used where they must be: as base classes, overridden methods, or a process's own state.
UNDOCUMENTED = {
    "hosting/operations/server.py": [
        "uvicorn:Server.startup",
        "uvicorn:Server.shutdown",
        "uvicorn:Server.handle_exit",
    ],
    "hosting/operations/protocols.py": [
        "uvicorn.protocols.http.httptools_impl:HttpToolsProtocol.pause_writing",
        "uvicorn.protocols.websockets.websockets_sansio_impl:WebSocketsSansIOProtocol.pause_writing",
    ],
    "hosting/core/sql.py": ["django.db.models.base:ModelState"],
    "hosting/transport/sockets.py": ["channels.consumer:get_handler_name"],
    "hosting/api/openapi.py": ["drf_spectacular.plumbing:ComponentRegistry.register_on_missing"],
    "inference/fleet/connections.py": ["redis.asyncio:ConnectionPool.make_connection"],
    "inference/fleet/tasks.py": [
        "celery.worker.consumer:Consumer.ensure_connected",
        "celery.worker.state:maybe_shutdown",
        "kombu.transport.redis:Channel._create_client",
        "celery.worker.state:should_stop",
    ],
    "inference/runner/internals.py": [
        "tokenizers.models:BPE._resize_cache",
        "mlx_vlm.speculative.drafters.nemotron_h_mtp:Model._forward_hidden",
        "mlx_vlm.speculative.drafters.qwen3_dflash:Model._project_context_kv",
    ],
    "inference/runner/models/drafters.py": [
        "mlx_vlm.speculative.drafters.mtp_split:MTPSplitter.load_shard",
        "mlx_vlm.speculative.drafters.mtp_split:MTPSplitter.prepare",
        "mlx_vlm.utils:get_model_type",
        "mlx_vlm.utils:load_model_weights",
    ],
    "inference/runner/prompts/pictures/processor.py": [
        "mlx_vlm.utils:get_model_and_args",
        "mlx_vlm.utils:load_processor",
        "mlx_vlm.utils:process_inputs",
    ],
    "inference/runner/vision/encoder.py": [
        "mlx_vlm.models.qwen3_5:Model.get_input_embeddings",
        "mlx_vlm.models.qwen3_5:LanguageModel.get_rope_index",
        "mlx_vlm.models.rope_utils:MRoPERotaryEmbedding.position_selector",
    ],
    "inference/runner/prompts/tokens/vocabulary.py": ["transformers.convert_slow_tokenizer:bytes_to_unicode"],
}
# Documented in spite of their underscores, by Python and by Django.
PUBLIC = {"_asdict", "_replace", "_field_defaults", "_fields", "_exit", "_meta", "_default_manager", "_state"}
# Private names that cannot go through internals.py, which imports MLX.
PRIVATE = {
    "hosting/audit/watching.py": ["django.contrib.auth.models:AbstractUser._password"],
}


@pytest.mark.parametrize(
    ("user", "name"), [(u, name) for u, names in [*UNDOCUMENTED.items(), *PRIVATE.items()] for name in names]
)
def test_an_undocumented_name_is_still_there_and_still_used(user, name):
    pkgutil.resolve_name(name)
    assert name.replace(":", ".").rpartition(".")[2] in (ROOT / user).read_text()


def test_the_fields_of_mlx_lms_caches_are_still_there():
    """For `inference/runner/cache/`, which would take a missing one for a kind of cache that has none."""
    fields = [
        (cache.KVCache(), {"keys", "values"}),
        (cache.QuantizedKVCache(), {"keys", "values", "bits", "group_size"}),
        (cache.RotatingKVCache(8), {"keys", "max_size", "keep"}),
        (cache.ArraysCache(1), {"cache"}),
        (cache.ChunkedKVCache(8), {"start_position"}),
        (cache.BatchRotatingKVCache(8, [0]), {"left_padding"}),
        (cache.CacheList(), {"caches"}),
    ]
    for layer, names in fields:
        assert names <= vars(layer).keys()


def test_the_fields_of_daphnes_server_are_still_there():
    """For `hosting/operations/daphne_server.py`. Read as text, since an import would install a reactor."""
    folder = Path(daphne.__file__).parent
    assert "self.server = " in (folder / "http_protocol.py").read_text()
    for name in ("websocket_max_message_size", "websocket_max_frame_size"):
        assert f"self.{name} = " in (folder / "server.py").read_text()


def test_the_runners_private_names_still_answer_as_they_did(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    assert internals.tokenizer_defaults(tmp_path) == {}
    assert internals.infer_reasoning_tags({"<think>": 0, "</think>": 1}) == ("<think>", "</think>")
    assert internals.infer_reasoning_tags({}) is None
    internals.disable_word_cache(BPE())


def test_no_other_module_uses_a_private_name_that_it_does_not_define():
    strays = []
    for path in [*ROOT.glob("hosting/**/*.py"), *ROOT.glob("inference/**/*.py")]:
        used, defined = set(), set()
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.FunctionDef(name) | ast.Attribute(ast.Name("self" | "cls"), name):
                    defined.add(name)
                case ast.Attribute(_, name) | ast.alias(name):
                    used.add(name)
                case ast.Call(ast.Name("getattr"), [_, ast.Constant(name), *_]):
                    used.add(name)
        private = {name for name in used - defined - PUBLIC if name[0] == "_" and not name.endswith("__")}
        private -= {re.split("[.:]", name)[-1] for name in PRIVATE.get(str(path.relative_to(ROOT)), ())}
        if private and path.name != "internals.py":
            strays.append((str(path.relative_to(ROOT)), private))
    assert not strays


class Part(msgspec.Struct):
    text: str


class Body(msgspec.Struct):
    parts: list[Part]
    weights: dict[str, int] = {}


@pytest.mark.parametrize(
    ("body", "param", "message"),
    [
        ({}, "parts", "is required. Add it to the request."),
        ({"parts": [{}]}, "parts[0].text", "is required. Add it to the request."),
        ({"parts": [{"text": 1}]}, "parts[0].text", "is not valid. Expected `str`, got `int`."),
        ({"parts": [], "weights": {"a": ""}}, "weights", "is not valid. Expected `int`, got `str`."),
        ({"parts": [], "weights": {1: 1}}, "weights", "is not valid. Expected `str`, got `int`."),
    ],
)
def test_msgspec_still_words_its_errors_as_bodies_reads_them(body, param, message):
    with pytest.raises(ApiError) as raised:
        validate(body, Body)
    assert (raised.value.param, raised.value.message) == (param, f"`{param}` {message}")


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (
            '{"oneOf": [{"type": "string"}, {"maxLength": 1}]}',
            "the branches of a oneOf may overlap, so use anyOf",
        ),
        ('{"type": "string", "pattern": "("}', "in a pattern, unclosed group"),
        ('{"type": "array", "uniqueItems": true}', 'Unimplemented keys: ["uniqueItems"]'),
    ],
)
def test_llguidance_still_words_its_errors_as_constraint_reads_them(schema, reason):
    assert reason_in(LLMatcher.validate_grammar(f"start: %json {schema}")) == reason


def test_python_still_names_an_unknown_argument_as_template_reads_it():
    template = Template(SimpleNamespace(special_tokens_map={}, chat_template=None), None, "deepseek_v32")
    messages = [{"role": "user", "content": "Hello"}]
    assert "Hello" in template.render(messages, None, unheard_of=1)

"""Each client's set-up, filled in for the page that shows a new key. docs/clients.md explains the values."""

import json
import shlex
from typing import NamedTuple

from hosting.accounts.callers import Caller
from hosting.api.model_list import usable_models

MAX_OUTPUT_TOKENS = 16_000
MAX_MODELS = 50


class Setup(NamedTuple):
    client: str
    where: str
    text: str


class ModelSetups(NamedTuple):
    model: str
    context: int | None
    setups: list[Setup]


def setups_for(caller: Caller, url: str, secret: str) -> list[ModelSetups]:
    """For each model that the key may ask for a reply. The longest context comes first, as agents need it."""
    contexts = {
        name: model.traits.context_length
        for model, names in usable_models(caller)
        if model.generates
        for name in names
    }
    ordered = sorted(contexts.items(), key=lambda each: -(each[1] or 0))[:MAX_MODELS]
    return [ModelSetups(model, context, _setups(url, secret, model, context)) for model, context in ordered]


def _setups(url: str, secret: str, model: str, context: int | None) -> list[Setup]:
    # An agent keeps this much of the context free for a reply, so a small context must not give up more.
    output = min(MAX_OUTPUT_TOKENS, (context or 4 * MAX_OUTPUT_TOKENS) // 4)
    claude = _exports(
        ANTHROPIC_BASE_URL=url,
        ANTHROPIC_AUTH_TOKEN=secret,
        ANTHROPIC_DEFAULT_OPUS_MODEL=model,
        ANTHROPIC_DEFAULT_SONNET_MODEL=model,
        ANTHROPIC_DEFAULT_HAIKU_MODEL=model,
        CLAUDE_CODE_MAX_CONTEXT_TOKENS=context,
        CLAUDE_CODE_MAX_OUTPUT_TOKENS=output,
        ENABLE_TOOL_SEARCH="true",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1,
    )
    libraries = _exports(
        OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY=secret, ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY=secret
    )
    key = Setup("", "The key, in your shell's profile", _exports(RUSSET_API_KEY=secret))
    return [
        Setup("Claude Code", "In a shell", f"{claude}\nclaude --model {shlex.quote(model)}"),
        Setup("Codex", "In ~/.codex/config.toml, above any other [section]", _codex(url, model, context)),
        key._replace(client="Codex"),
        Setup("OpenCode", "In opencode.json", _opencode(url, model, context, output)),
        key._replace(client="OpenCode"),
        Setup("OpenAI's and Anthropic's libraries", "In a shell", libraries),
        Setup("Ollama's libraries", "In a shell", _exports(OLLAMA_HOST=url, OLLAMA_API_KEY=secret)),
    ]


def _exports(**variables: str | int | None) -> str:
    lines = (f"export {name}={shlex.quote(str(value))}" for name, value in variables.items() if value)
    return "\n".join(lines)


def _codex(url: str, model: str, context: int | None) -> str:
    lines = (
        f"model = {json.dumps(model, ensure_ascii=False)}",
        'model_provider = "russet"',
        *([f"model_context_window = {context}"] if context else []),
        "",
        "[model_providers.russet]",
        'name = "Russet"',
        f"base_url = {json.dumps(f'{url}/v1')}",
        'env_key = "RUSSET_API_KEY"',
        'wire_api = "responses"',
        "supports_websockets = true",
    )
    return "\n".join(lines)


def _opencode(url: str, model: str, context: int | None, output: int) -> str:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "{env:RUSSET_API_KEY}"},
        "models": {model: {"limit": {"context": context, "output": output}} if context else {}},
    }
    return json.dumps(
        {"model": f"russet/{model}", "provider": {"russet": provider}}, indent=2, ensure_ascii=False
    )

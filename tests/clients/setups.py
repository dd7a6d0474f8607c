"""How each client is started: pointed at loopback, with all that calls out switched off."""

import json
from pathlib import Path

from tests.clients.checkpoint import MODEL, QUESTION, SUCCESS

_CODEX = """\
model = "{model}"
model_provider = "russet"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", trace_exporter = "none", metrics_exporter = "none" }}

[features]
api_key_model_discovery = false
apps = false
daemon_auto_start = false
daemon_updates = false
model_catalog_lookup = false
plugins = false
remote_plugin = false
tool_suggest = false

[model_providers.russet]
name = "Russet"
base_url = "{url}/v1"
env_key = "RUSSET_API_KEY"
wire_api = "responses"
supports_websockets = {websockets}
"""
_OPENCODE_PROVIDERS = {
    "chat": "@ai-sdk/openai-compatible",
    "responses": "@ai-sdk/openai",
    "messages": "@ai-sdk/anthropic",
}


def framework(name, python, api, site, home):
    environment = {
        "OPENAI_BASE_URL": f"{site.url}/v1",
        "OPENAI_API_KEY": site.key,
        "ANTHROPIC_BASE_URL": site.url,
        "ANTHROPIC_API_KEY": site.key,
        "OLLAMA_HOST": site.url,
        "OLLAMA_API_KEY": site.key,
        "LANGSMITH_TRACING": "false",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }
    return [python, Path(__file__).with_name("frameworks.py"), name, api], environment


def codex(program, api, site, home):
    (home / ".codex").mkdir()
    config = _CODEX.format(model=MODEL, url=site.url, websockets=json.dumps(api == "websocket"))
    (home / ".codex" / "config.toml").write_text(config)
    return [program, "exec", "--strict-config", "--skip-git-repo-check", QUESTION], {
        "RUSSET_API_KEY": site.key
    }


def llamaindex(python, api, site, home):
    script = str(Path(__file__).with_name("search.py"))
    return [python, script, SUCCESS], {"RUSSET_URL": site.url, "RUSSET_KEY": site.key}


def opencode(program, api, site, home):
    provider = {
        "npm": _OPENCODE_PROVIDERS[api],
        "options": {"baseURL": f"{site.url}/v1", "apiKey": "{env:RUSSET_API_KEY}"},
        "models": {MODEL: {}},
    }
    config = {
        "model": f"russet/{MODEL}",
        "provider": {"russet": provider},
        "enabled_providers": ["russet"],
        "share": "disabled",
    }
    switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    environment = {f"OPENCODE_DISABLE_{name}": "1" for name in switches} | {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "RUSSET_API_KEY": site.key,
        "npm_config_offline": "true",  # Or it installs its plugin package.
    }
    return [program, "run", QUESTION], environment

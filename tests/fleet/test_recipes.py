"""What can be checked of the compose file without Docker."""

import re
from pathlib import Path

import msgspec
import yaml

from hosting.core.environment import GatewaySettings
from inference.environment import variable_name
from inference.host.process import SAVE_SECONDS
from inference.settings import FleetSettings, HostSettings, WorkerSettings

ROOT = Path(__file__).parents[2]
COMPOSE = (ROOT / "docker-compose.yml").read_text()
SERVICES = yaml.safe_load(COMPOSE)["services"]


def test_no_key_is_given_twice():
    """Docker refuses such a file, where PyYAML takes the last."""
    sections = {key.value: node for key, node in yaml.compose(COMPOSE).value}
    for _, service in sections["services"].value:
        keys = [key.value for key, _ in service.value]
        assert len(keys) == len(set(keys))
    assert [each["path"] for each in SERVICES["gateway"]["env_file"]] == [".env", "providers.env"]


def test_no_secret_has_a_default():
    for secret in ("RUSSET_SECRET_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD"):
        assert set(re.findall(rf"\$\{{{secret}(:?[-?])", COMPOSE)) == {":?"}


def test_a_worker_is_given_no_secret_but_its_token_and_that_of_redis():
    assert re.findall(r"\$\{(\w+)", str(SERVICES["worker"])) == ["REDIS_PASSWORD", "CPU_WORKER_TOKEN"]
    assert "env_file" not in SERVICES["worker"]


def test_nothing_is_killed_before_it_has_drained():
    grace = {name: int(SERVICES[name]["stop_grace_period"][:-1]) for name in ("gateway", "worker")}
    assert grace["gateway"] > FleetSettings().drain_seconds
    assert grace["worker"] > FleetSettings().drain_seconds + SAVE_SECONDS


def test_recipes_name_only_settings_that_exist():
    classes = (GatewaySettings, HostSettings, FleetSettings, WorkerSettings)
    settings = {variable_name(field) for each in classes for field in msgspec.structs.fields(each)}
    for recipe in ("docker-compose.yml", "Dockerfile", "docs/fleet.md"):
        assert set(re.findall(r"RUSSET_[A-Z_]+", (ROOT / recipe).read_text())) <= settings

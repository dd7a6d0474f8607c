"""The Prometheus rules, under promtool."""

import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client import generate_latest

from hosting.operations.metrics import registry
from tests.support.services import require_program

RULES = Path(__file__).parents[2] / "docs" / "prometheus.rules.yml"
CASES = Path(__file__).with_name("rules.test.yml")


@pytest.mark.parametrize(
    "arguments", [("check", "rules", RULES), ("test", "rules", CASES)], ids=["check", "test"]
)
def test_promtool_passes_them(arguments):
    result = subprocess.run([require_program("promtool"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_has_a_case():
    assert {*re.findall(r"alert: (\w+)", RULES.read_text())} == {
        *re.findall(r"alertname: (\w+)", CASES.read_text())
    }


def test_they_read_only_metrics_that_a_gateway_has():
    exported = re.findall(r"# TYPE (\w+)", generate_latest(registry).decode())
    assert {*re.findall(r"russet_\w+", RULES.read_text())} <= {*exported}

import msgspec
import pytest
from django.db import transaction
from prometheus_client.parser import text_string_to_metric_families

from hosting.operations import metrics
from inference.status import HostStatus, ModelStatus


def scrape(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == f"russet_{name}")
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@pytest.mark.parametrize(
    ("token", "header", "status"),
    [
        ("", "", 401),
        ("", "Bearer ", 401),
        ("sesame", "", 401),
        ("sesame", "Bearer sesamé", 401),
        ("sesame", "Bearer sesame", 200),
    ],
)
def test_only_the_token_opens_the_metrics(anonymous, as_member, monkeypatch, token, header, status):
    environment = msgspec.structs.replace(metrics.gateway_settings, metrics_token=token)
    monkeypatch.setattr(metrics, "gateway_settings", environment)
    for client in (anonymous, as_member):
        assert client.get("/metrics", headers={"Authorization": header}).status_code == status


def test_requests_are_counted_once_committed(as_admin, record, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True):
        record(model="counted", completion_tokens=5, accepted_draft_tokens=3, first_token_ms=200, failure={})
        with transaction.atomic():
            record(model="counted")
            transaction.set_rollback(True)
    assert scrape(as_admin, "requests_total", model="counted", status="completed") == 1
    assert scrape(as_admin, "completion_tokens_total", model="counted") == 5
    assert scrape(as_admin, "accepted_draft_tokens_total", model="counted") == 3
    assert scrape(as_admin, "first_token_seconds_sum", model="counted") == 0.2
    assert scrape(as_admin, "parser_failures_total", model="counted", kind="repaired") == 1


def test_hosts_are_gauges(as_admin, hosts):
    name = 'a "mac"\n'
    model = ModelStatus(name="small", state="ready", waiting=4)
    hosts += [HostStatus(name=name, memory_used=9, models=(model,)), HostStatus(name="old", protocol=0)]
    assert scrape(as_admin, "hosts") == 1
    assert scrape(as_admin, "host_memory_used_bytes", host=name) == 9
    assert scrape(as_admin, "model_waiting_requests", model="small") == 4

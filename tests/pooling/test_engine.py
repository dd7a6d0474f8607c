"""Who is read when, in which pass, and within what memory."""

import mlx.core as mx
import pytest

from inference.events import Declined, Done
from inference.jobs import Embed
from inference.runner.pooling import engine
from inference.runner.pooling.model import PoolingModel
from tests.pooling.rig import Rig
from tests.support.pooling import CONFIGS, embedder

INDEXING = Embed(("a passage of some length, to be indexed" * 2,) * 60)
QUERY = Embed(("a query",))


@pytest.fixture
def rig(checkpoints, monkeypatch):
    monkeypatch.setattr(engine, "MOST_ROUND_TOKENS", engine.FEWEST_ROUND_TOKENS)  # As for a large model.
    return Rig(embedder(checkpoints.root, "bert"))


@pytest.fixture
def passes(monkeypatch):
    """The lengths of each pass's rows."""
    seen, run = [], PoolingModel.run
    monkeypatch.setattr(
        PoolingModel, "run", lambda s, rows: seen.append([r.length for r in rows]) or run(s, rows)
    )
    return seen


def test_requests_share_passes_by_length(rig, passes):
    jobs = [rig.submit(Embed(("x" * size,)), f"user-{i}") for i, size in enumerate([5, 100, 6, 102, 7])]
    rig.turn()
    assert passes == [[7, 8, 9], [102, 104]]
    assert all(isinstance(rig.end_of(job), Done) for job in jobs)


@pytest.mark.parametrize("asker", ["bob", "ann"])
def test_a_query_is_answered_in_the_next_round_however_much_waits(rig, asker):
    jobs = [rig.submit(INDEXING, "ann") for _ in range(20)]
    rig.turn()
    query = rig.submit(QUERY, asker)
    rig.turn()
    assert isinstance(rig.end_of(query), Done)
    assert not any(map(rig.end_of, jobs))


def test_owners_share_evenly_however_many_jobs_they_send(rig):
    many = [rig.submit(INDEXING, "ann") for _ in range(5)]
    for _ in range(3):
        rig.turn()
    head_start, one = sum(len(rig.outputs(job)) for job in many), rig.submit(INDEXING, "bob")
    rig.finish(one)
    assert sum(len(rig.outputs(job)) for job in many) - head_start == pytest.approx(60, abs=4)


def test_a_stream_of_queries_does_not_starve_its_owners_indexing(rig):
    job = rig.submit(INDEXING)
    for _ in range(100):
        rig.submit(QUERY)
    rig.turn()
    assert rig.outputs(job)


def test_flex_gets_only_the_rounds_that_are_left(rig):
    flex = rig.submit(INDEXING, "night", flex=True)
    rig.turn()
    before = len(rig.outputs(flex))
    rig.finish(rig.submit(INDEXING))
    assert len(rig.outputs(flex)) == before > 0
    assert isinstance(rig.finish(flex), Done)


def test_a_cancelled_job_is_read_no_further(rig):
    job = rig.submit(INDEXING)
    rig.turn()
    before = len(rig.outputs(job))
    rig.inbox.cancel(job.ticket)
    rig.turn()
    assert rig.engine.is_idle
    assert len(rig.outputs(job)) == before


def test_a_replay_passes_over_what_was_answered_and_needs_the_same_weights(rig):
    rig.finish(job := rig.submit(Embed(("a", "b", "c")), answered=(0, 2)))
    assert list(rig.outputs(job)) == [1]
    assert isinstance(rig.finish(rig.submit(QUERY, answered=(0,))), Done)
    assert isinstance(rig.finish(rig.submit(QUERY, revision="other")), Declined)


def test_a_text_waits_for_memory_without_holding_up_shorter_ones(rig):
    rig.allow(200_000)
    long, short = rig.submit(Embed(("x" * 400,))), rig.submit(QUERY)
    rig.finish(short)
    rig.turn()
    assert rig.engine.is_idle
    assert not rig.end_of(long)
    rig.allow(rig.heartbeat.wanted_bytes - rig.heartbeat.status.weights_bytes)
    assert isinstance(rig.finish(long), Done)


def test_a_text_that_could_never_fit_is_left_to_a_larger_host(rig):
    rig.allow(200_000, ceiling=200_000)
    end = rig.finish(rig.submit(Embed(("a", "x" * 400))))
    assert (type(end), end.problem.code, end.problem.param) == (
        Declined,
        "context_length_exceeded",
        "input[1]",
    )


@pytest.mark.parametrize("model_type", CONFIGS)
@pytest.mark.parametrize("length", [30, 500])
def test_passes_stay_within_the_allowance(checkpoints, model_type, length):
    rig, room = Rig(embedder(checkpoints.root, model_type)), 30_000 * length
    rig.allow(room)
    mx.reset_peak_memory()
    resting = mx.get_active_memory()
    rig.values(Embed(("x" * length,) * (1500 // length)))
    assert 0 < mx.get_peak_memory() - resting <= room

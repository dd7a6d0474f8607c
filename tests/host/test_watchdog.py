from inference.host.watchdog import LOAD_SECONDS, TICK_SECONDS, Activity, Watchdog
from inference.pipe import RunnerHeartbeat
from inference.status import ModelStatus


def heartbeat(state="ready", step_seconds=0, **status):
    return RunnerHeartbeat(ModelStatus(name="model", state=state, **status), 0, 0, step_seconds)


def first_fault(seconds, reading, halted=False):
    """`reading` gives, for a time, the heartbeat, the count of reads, the CPU time and the unprepared job."""
    watchdog = Watchdog(stall_seconds=120)
    for tick in range(int(seconds / TICK_SECONDS)):
        heard, reads, cpu_seconds, preparing = reading(tick * TICK_SECONDS)
        if fault := watchdog.tick(heard, reads, Activity(cpu_seconds, halted), preparing):
            return tick * TICK_SECONDS, fault.partition(":")[0]
    return None


def test_silence_without_cpu_use_is_a_freeze():
    assert first_fault(60, lambda now: (heartbeat(), 1, 1.0, None)) == (5, "froze")


def test_a_long_import_is_not_a_freeze():
    assert first_fault(300, lambda now: (heartbeat("starting"), 0, now // 3, "job")) is None


def test_an_import_that_waits_for_the_disk_gets_longer_than_one_that_was_stopped():
    def reading(now):
        return heartbeat("starting"), 0, 1.0, None

    assert first_fault(300, reading) == (60, "froze")
    assert first_fault(300, reading, halted=True) == (5, "froze")


def test_silence_with_cpu_use_becomes_a_stall():
    assert first_fault(300, lambda now: (heartbeat(), 1, now, None)) == (125, "stalled")


def test_one_endless_step_is_a_stall():
    assert first_fault(300, lambda now: (heartbeat(step_seconds=now), now, now, None)) == (120.5, "stalled")


def test_a_long_prefill_in_chunks_is_not_a_stall():
    assert first_fault(3600, lambda now: (heartbeat(step_seconds=now % 100), now, now, None)) is None


def test_a_prompt_that_is_never_prepared_is_a_stall():
    assert first_fault(300, lambda now: (heartbeat(), now, now, "job")) == (120, "stalled")


def test_waiting_for_memory_may_take_any_time():
    assert first_fault(3600, lambda now: (heartbeat("waiting"), now, 1.0, None)) is None


def test_a_download_stalls_only_once_its_bytes_stop_coming():
    def reading(now):
        return heartbeat("downloading", downloaded_bytes=int(min(now, 2000))), now, now, "job"

    assert first_fault(3600, reading) == (2000 + LOAD_SECONDS, "stalled")

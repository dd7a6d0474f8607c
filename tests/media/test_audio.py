"""Files become the same samples whatever their format, a window at a time."""

import tracemalloc

import numpy as np
import pytest

from inference.runner.speech import audio
from inference.runner.speech.audio import BadAudio, Recording, measure
from inference.speech import SAMPLE_RATE
from tests.media.recordings import FORMATS, MEETING, RATE, recording, silence, spoken

WINDOW = 30 * SAMPLE_RATE


def samples_of(data):
    return Recording(data, measure(data)).read(0, WINDOW)


def loudness(samples):
    return np.abs(samples[: 3 * SAMPLE_RATE]).reshape(15, -1).mean(axis=1)


@pytest.mark.parametrize("ending", FORMATS)
def test_every_format_gives_the_same_sound(ending):
    speech = spoken(MEETING)
    data = recording(speech, ending=ending, layout="stereo")
    samples = samples_of(data)
    assert measure(data) == pytest.approx(len(speech) / RATE, abs=0.1)
    assert len(samples) / SAMPLE_RATE == pytest.approx(len(speech) / RATE, abs=0.1)
    assert np.corrcoef(loudness(samples), loudness(samples_of(recording(speech))))[0, 1] > 0.9


def test_windows_may_overlap_or_skip():
    data = recording(spoken(MEETING), ending="ogg")
    whole, parts = samples_of(data), Recording(data, measure(data))
    for start in (0, 0, 700, 40_000, len(whole) - 10, len(whole) + 10):
        np.testing.assert_array_equal(parts.read(start, 1000), whole[start : start + 1000])


def test_a_long_file_is_never_held_decoded():
    data = recording(silence(600), ending="flac")
    tracemalloc.start()
    try:
        assert len(Recording(data, 600).read(19 * WINDOW, WINDOW)) == WINDOW
        assert tracemalloc.get_traced_memory()[1] < 5 * 4 * WINDOW
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("ending", ["mp3", "webm", "wav"])
def test_a_recording_that_broke_off_is_read_as_far_as_it_goes(ending):
    data = recording(spoken(MEETING), ending=ending)
    assert 1 < len(samples_of(data[: len(data) * 2 // 3 + 1])) / SAMPLE_RATE < 3


def test_what_is_no_whole_recording_is_refused(tmp_path):
    (other := tmp_path / "other.wav").write_bytes(recording(silence(1)))
    playlist = f"ffconcat version 1.0\nfile {other}\n".encode()
    for data in (playlist, recording(spoken(MEETING), ending="m4a")[:9000], b"\0" * 5000):
        with pytest.raises(BadAudio, match="damaged, cut short or no recording"):
            measure(data)


def test_lengths_are_bounded(monkeypatch):
    with pytest.raises(BadAudio, match="less than"):
        measure(recording(silence(0.05)))
    with pytest.raises(BadAudio, match="more sound than"):
        Recording(recording(silence(5)), 1).read(0, WINDOW)
    monkeypatch.setattr(audio, "MAX_SECONDS", 3)
    with pytest.raises(BadAudio, match="longer than the limit"):
        measure(recording(silence(4)))

"""Transcriptions as clients see them, with Whisper's real weights. Each window of sound costs seconds."""

import re

import pytest

from tests.media.recordings import MEETING, recording, silence, spoken, words


@pytest.fixture(params=["embedded", "fleet"])
def site(request, site_in):
    return site_in(request.param)


@pytest.fixture
def gateway(site_in):
    return site_in("embedded")


def post(site, data, **fields):
    return site.http.post("audio/transcriptions", files={"file": data}, data={"model": "whisper", **fields})


def test_speech_late_in_a_browsers_recording_gets_its_words_times_and_a_record(site):
    audio = recording(silence(60), spoken(MEETING), ending="webm")
    raw = site.client().audio.transcriptions.with_raw_response.create(
        model="whisper",
        file=("blob", audio),
        response_format="verbose_json",
        timestamp_granularities=["word", "segment"],
    )
    heard = raw.parse()
    assert words(heard.text) == words(" ".join(each.word for each in heard.words)) == words(MEETING)
    assert (heard.language, heard.usage.seconds) == ("english", 64)
    (segment,) = heard.segments
    assert 60 <= segment.start < 61 < 62.5 < segment.end <= heard.duration
    starts = [each.start for each in heard.words]
    assert starts == sorted(starts)
    assert 62 < starts[-1] < heard.duration
    record = site.record(raw.headers["x-request-id"])
    assert (record["api"], record["status"], record["finish_reason"]) == (
        "transcriptions",
        "completed",
        "stop",
    )
    assert record["prompt_tokens"] == pytest.approx(50 * heard.duration, abs=3)
    assert record["completion_tokens"] > len(heard.words)


def test_a_stream_gives_the_text_and_counts_against_a_budget(gateway):
    client = gateway.client(gateway.new_key(user_token_budget=100))
    asked = {"model": "whisper", "file": recording(spoken(MEETING), ending="m4a"), "language": "EN-us"}
    *deltas, done = client.audio.transcriptions.create(**asked, stream=True)
    assert "".join(each.delta for each in deltas) == done.text == MEETING
    assert done.usage.total_tokens > 100
    with pytest.raises(Exception, match="budget"):
        client.audio.transcriptions.create(**asked)


def test_words_that_were_said_again_and_again_are_kept(gateway):
    # A warm start leaves two searches of the six.
    answer = post(gateway, recording(spoken("Good morning everyone. " * 7)), temperature="0.8", language="en")
    assert words(answer.json()["text"]).count("morning") >= 5


def test_subtitles_have_clock_times(gateway):
    answer = post(gateway, recording(silence(90), spoken(MEETING), ending="mp3"), response_format=" SRT")
    assert re.fullmatch(rf"1\n00:01:30,\d{{3}} --> 00:01:3[2-4],\d{{3}}\n{MEETING}\n\n", answer.text)


@pytest.mark.parametrize(
    ("format", "body", "media_type"),
    [
        ("json", '{"text":"","usage":{"type":"duration","seconds":2}}', "application/json"),
        ("text", "\n", "text/plain"),
        ("vtt", "WEBVTT\n\n", "text/vtt"),
    ],
)
def test_silence_has_no_words(gateway, format, body, media_type):
    answer = post(gateway, recording(silence(2)), response_format=format, language="", temperature="0.2")
    assert (answer.text, answer.headers["content-type"].partition(";")[0]) == (body, media_type)


@pytest.mark.parametrize(
    ("data", "fields", "param", "cause"),
    [
        (b"", {}, "file", "is empty"),
        (b"Minutes of the meeting" * 50, {}, "file", "no recording"),
        (None, {"language": "klingon"}, "language", "does not know the language"),
        (None, {"model": "smollm"}, "model", "name a speech model"),
        (None, {"temperature": "2"}, "temperature", "<= 1"),
        (None, {"response_format": "diarized_json"}, "response_format", "speakers"),
        (None, {"timestamp_granularities[]": "word"}, "timestamp_granularities", "verbose_json"),
        (None, {"stream": "true", "response_format": "srt"}, "stream", "only text"),
        (None, {"include[]": "logprobs"}, "include", "avg_logprob"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_its_cause(gateway, data, fields, param, cause):
    answer = post(gateway, recording(silence(1)) if data is None else data, **fields)
    assert (answer.status_code, answer.json()["error"]["param"]) == (400, param)
    assert cause in answer.json()["error"]["message"]


def test_a_speech_model_says_what_it_is_for(gateway):
    answer = gateway.http.post("responses", json={"model": "whisper", "input": "Hello"})
    assert "/v1/audio/transcriptions" in answer.json()["error"]["message"]
    assert "multipart form" in gateway.http.post("audio/transcriptions", json={}).json()["error"]["message"]

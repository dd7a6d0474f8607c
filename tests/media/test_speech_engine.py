"""The loop of a speech model: who waits for whom, and how a transcript is carried on elsewhere."""

import pytest
import pytest_asyncio
from msgspec.structs import replace

from inference.events import Done, Outputs, Started, Step
from inference.jobs import Progress, Transcribe
from inference.speech import decode_window
from tests.host.client import hosting, job, spec
from tests.media.recordings import MEETING, RATE, recording, silence, spoken, words
from tests.support.sites import WHISPER

pytestmark = pytest.mark.asyncio(loop_scope="module")

PARK = "We are going to the park."


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client():
    async with hosting() as client:
        yield client


def submit(client, audio, **fields):
    client.host.submit(asked := replace(job(spec(WHISPER), None), input=Transcribe(audio), **fields))
    return asked


async def test_a_phrase_on_a_windows_edge_is_heard_once_and_another_attempt_carries_on(client):
    first = spoken(MEETING)
    audio = recording(first, silence(29.3 - len(first) / RATE), spoken(PARK))
    ticket = submit(client, audio).ticket
    assert await client.ending(ticket) == Done(ticket)
    steps = client.of(ticket, Step)
    assert words("".join(step.raw for step in steps)) == words(f"{MEETING} {PARK}")

    cut = len(steps) - 3
    again = submit(
        client, audio, delivered=(Progress(tuple(step.token for step in steps[:cut]), False),)
    ).ticket
    await client.ending(again)
    assert [replace(step, ticket=ticket) for step in client.of(again, Step)] == steps[cut:]
    ((window,),) = (event.outputs for event in client.of(again, Outputs))
    assert window == client.of(ticket, Outputs)[-1].outputs[0]
    assert decode_window(window.values).language == "english"


async def test_a_second_name_for_the_same_weights_transcribes_too(client):
    for name in ("model", "whisper-1"):
        ticket = submit(client, recording(silence(1)), model=spec(WHISPER, name)).ticket
        assert await client.ending(ticket) == Done(ticket)


async def test_a_clip_waits_for_no_meeting_and_flex_work_waits_for_all(client):
    meeting = submit(client, recording(spoken(MEETING), silence(40))).ticket
    await client.sees(meeting, Started)
    night = submit(client, recording(silence(1)), flex=True).ticket
    clip = submit(client, recording(silence(1))).ticket
    await client.ending(night)
    order = [event.ticket for event in client.events if isinstance(event, Outputs)]
    assert order[-4:] == [clip, meeting, meeting, night]

"""A host that is stopping and its successor share one machine's memory."""

import asyncio

from inference.events import Done
from tests.host.client import hosting, spec
from tests.support.waiting import eventually_async


async def test_a_successor_loads_only_once_the_stopping_host_has_made_room(checkpoints, tmp_path):
    model = spec(checkpoints.firehose())
    async with hosting(home=str(tmp_path)) as old:
        ticket = old.submit_endless(model)
        await old.sees(ticket)
        old.host.hand_over()
        await eventually_async(lambda: list(tmp_path.glob("stopping/*[0-9]")))
        room_for_one = 1.9 * old.host.status().models[0].weights_bytes / 2**30
        async with hosting(home=str(tmp_path), memory_gb=room_for_one) as new:
            waiting = new.submit(model, 1)
            await new.reaches("waiting")
            await asyncio.sleep(1)
            assert new.state() == "waiting"
            old.host.cancel(ticket)
            assert isinstance(await new.ending(waiting), Done)
            assert old.state() is None

"""Jobs for the tests that work below HTTP."""

import datetime

from inference.desired import DesiredModel, DesiredState
from inference.jobs import Chat, Job, Message, ModelSpec, Sampling

MODEL = ModelSpec("m", "/no/such/folder")
DESIRED = DesiredState((DesiredModel(MODEL),))


def job(id="1", *turns, scope="ann", model=MODEL):
    """The turns alternate between the user and the assistant."""
    roles = ("user", "assistant")
    messages = tuple(Message(roles[index % 2], text) for index, text in enumerate(turns or [id]))
    return Job(
        id=id,
        owner=scope,
        cache_scope=scope,
        model=model,
        input=Chat((Message("system", "Be brief."), *messages)),
        sampling=Sampling(seed=0),
        date=datetime.date(2025, 1, 1),
    )

"""Jobs for the tests that work below HTTP."""

import datetime

from inference.chains import digests_of, with_chain
from inference.desired import DesiredModel, DesiredState
from inference.jobs import Chat, Job, Message, ModelSpec, PrefixScope, Sampling

MODEL = ModelSpec("m", "/no/such/folder")
DESIRED = DesiredState((DesiredModel(MODEL),))


def chained(job, hint=None):
    return job if job.chain else with_chain(job, digests_of(job), hint)


def job(id="1", *turns, scope="ann", model=MODEL, system="Be brief.", tools=()):
    """The turns alternate between the user and the assistant."""
    roles = ("user", "assistant")
    messages = tuple(Message(roles[index % 2], text) for index, text in enumerate(turns or [id]))
    return Job(
        id=id,
        owner=scope,
        cache_scope=scope,
        prefix_scope=PrefixScope(scope, scope.encode()),
        model=model,
        input=Chat((Message("system", system), *messages), tools),
        sampling=Sampling(seed=0),
        date=datetime.date(2025, 1, 1),
    )

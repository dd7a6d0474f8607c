"""Waits until the host has made room for the weights."""

from inference.eligibility import split_hint
from inference.pipe import Launch
from inference.runner.cache.footprint import amount
from inference.runner.models.checkpoint import LoadError
from inference.runner.process.inbox import Inbox
from inference.runner.process.vitals import Vitals


def check_budget(weights_bytes: int, launch: Launch) -> None:
    if weights_bytes > (budget := launch.memory_budget):
        raise LoadError(
            f"The weights need {amount(weights_bytes)}, and this host's memory budget is {amount(budget)}. "
            "Choose a smaller or quantized model, or raise RUSSET_MEMORY_GB. "
            + ("Or give its group another worker." if launch.member else split_hint(launch.model))
        )


def wait_for_room(weights_bytes: int, launch: Launch, inbox: Inbox, vitals: Vitals) -> None:
    """Returns once the allowance covers the weights."""
    check_budget(weights_bytes, launch)
    vitals.update(state="waiting", weights_bytes=weights_bytes)
    vitals.report_memory(0, weights_bytes)
    allowance = inbox.next_allowance(None)
    while allowance.bytes < weights_bytes:
        if allowance.ceiling < weights_bytes:
            raise LoadError(
                f"The weights need {amount(weights_bytes)}, and pinned models leave "
                f"{amount(allowance.ceiling)} of this host's {amount(launch.memory_budget)}. "
                "Unpin one, or raise RUSSET_MEMORY_GB."
            )
        vitals.report_memory(allowance.bytes, weights_bytes)
        allowance = inbox.next_allowance(allowance)
    vitals.report_memory(allowance.bytes, 0)

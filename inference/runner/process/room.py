"""Waits until the host has made room for the weights."""

from typing import Any

from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

from inference.checkpoints import SourceError
from inference.eligibility import split_hint
from inference.pipe import Launch
from inference.runner.cache.footprint import amount
from inference.runner.models.checkpoint import LoadError
from inference.runner.process.inbox import Inbox
from inference.runner.process.vitals import Vitals

LEAST_LOADED = 0.9  # Of a checkpoint's weights. It may carry a head for drafts, which is left out if need be.


def check_budget(weights_bytes: int, launch: Launch) -> None:
    if weights_bytes > launch.memory_budget:
        raise LoadError(_too_large(weights_bytes, launch))


def download_bar_within_budget(launch: Launch, vitals: Vitals) -> type[tqdm]:
    """A download's bar is told its size before the first byte, which is when to refuse one of 600 GB."""

    class Bar(vitals.download_bar()):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            if self.unit == "B" and (self.total or 0) * LEAST_LOADED > launch.memory_budget:
                raise SourceError(_too_large(self.total, launch))

    return Bar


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


def _too_large(weights_bytes: int, launch: Launch) -> str:
    return (
        f"The weights need {amount(weights_bytes)}, and this host's memory budget is "
        f"{amount(launch.memory_budget)}. Choose a smaller or quantized model, or raise RUSSET_MEMORY_GB. "
        + ("Or give its group another worker." if launch.member else split_hint(launch.model))
    )

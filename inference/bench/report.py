"""Runs the measures in order, and writes their rows as a Markdown table."""

import logging
import platform
from collections.abc import Sequence
from importlib.metadata import version

import psutil

from inference.bench.measures import MEASURES, Measure, Measurement, Sizes
from inference.bench.session import EndedEarly, Session, open_session
from inference.jobs import ModelSpec
from inference.settings import HostSettings
from inference.version import VERSION

logger = logging.getLogger(__name__)


async def run_bench(model: ModelSpec, settings: HostSettings, sizes: Sizes) -> list[Measurement]:
    """Raises JobError if the model does not load, or a job fails."""
    rows = []
    async with open_session(model, settings) as session:
        for number, measure in enumerate(MEASURES, 1):
            logger.info("Measuring %s (%d of %d)", measure.__name__.replace("_", " "), number, len(MEASURES))
            rows += await _take(measure, session, sizes)
    return rows


def table(model: ModelSpec, device: str, rows: Sequence[Measurement]) -> str:
    heading = [Measurement("Measure", "Result"), Measurement("---", "---")]
    return "\n".join(map(_line, [*heading, *_setting(model, device), *rows]))


async def _take(measure: Measure, session: Session, sizes: Sizes) -> list[Measurement]:
    while True:  # A model has only a few end tokens.
        try:
            return await measure(session, sizes)
        except EndedEarly:
            continue


def _setting(model: ModelSpec, device: str) -> list[Measurement]:
    memory = psutil.virtual_memory().total / 2**30
    return [
        Measurement("Model", model.source),
        Measurement(
            "Machine", f"{platform.platform(terse=True)}, {psutil.cpu_count()} cores, {memory:.0f} GiB"
        ),
        Measurement("Software", f"Russet {VERSION}; mlx-lm {version('mlx-lm')}; MLX {device}"),
    ]


def _line(row: Measurement) -> str:
    return "| {} | {} |".format(*(" ".join(cell.split()).replace("|", r"\|") for cell in row[:2]))

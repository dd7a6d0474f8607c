"""Runs the measures in order, and writes each row of the Markdown table as soon as it is known."""

import platform
from collections.abc import Callable
from importlib.metadata import version

import psutil

from inference.bench.measures import MEASURES, Measure, Row, Sizes
from inference.bench.session import EndedEarly, Session, open_session
from inference.jobs import ModelSpec
from inference.settings import HostSettings


async def run_bench(
    model: ModelSpec, settings: HostSettings, sizes: Sizes, device: str, write: Callable[[str], object]
) -> list[Row]:
    """Raises JobError if the model does not load, or a job fails."""
    rows = []
    write("| Measure | Result |\n| --- | --- |")
    for row in _setting(model, device):
        write(_line(row))
    async with open_session(model, settings) as session:
        for measure in MEASURES:
            for row in await _take(measure, session, sizes):
                rows.append(row)
                write(_line(row))
    return rows


async def _take(measure: Measure, session: Session, sizes: Sizes) -> list[Row]:
    while True:  # A model has only a few end tokens.
        try:
            return await measure(session, sizes)
        except EndedEarly:
            continue


def _setting(model: ModelSpec, device: str) -> list[Row]:
    memory = psutil.virtual_memory().total / 2**30
    return [
        Row("Model", model.source),
        Row("Machine", f"{platform.platform(terse=True)}, {psutil.cpu_count()} cores, {memory:.0f} GiB"),
        Row("Software", f"Russet {version('russet')}; mlx-lm {version('mlx-lm')}; MLX {device}"),
    ]


def _line(row: Row) -> str:
    return "| {} | {} |".format(*(" ".join(cell.split()).replace("|", r"\|") for cell in row[:2]))

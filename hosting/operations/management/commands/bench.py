"""`russet bench`: checks and times the engine on this machine."""

import asyncio
from typing import Any

from django.core.management import CommandError, CommandParser
from django.db import connection
from django.db.models import Q

from hosting.catalog.models import ServedModel
from hosting.core.commands import RussetCommand, positive_number
from hosting.operations.doctor.mlx import check_mlx
from inference import checkpoints
from inference.bench.measures import Sizes
from inference.bench.report import run_bench, table
from inference.environment import read_settings
from inference.jobs import ModelSpec
from inference.machine import staying_awake
from inference.problems import JobError
from inference.settings import HostSettings


class Command(RussetCommand):
    help = (
        "Check that batched, cached and replayed replies agree on this machine, and print its speed and "
        "memory as a Markdown table. It loads its own copy of the model, so stop a server that runs here."
    )

    def only_reads(self, options: dict[str, Any]) -> bool:
        return True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "model", metavar="MODEL", help="a registered model, a Hugging Face id or a folder"
        )
        for option, default, meaning in (
            ("--prompt-tokens", Sizes.prompt_tokens, "the long prompt's size, as far as the context allows"),
            ("--reply-tokens", Sizes.reply_tokens, "each reply's size"),
            ("--batch", Sizes.batch, "replies at once"),
        ):
            text = f"{meaning} (default: %(default)s)"
            parser.add_argument(option, metavar="N", type=positive_number, default=default, help=text)

    def handle(self, model: str, prompt_tokens: int, reply_tokens: int, batch: int, **options: Any) -> None:
        settings = read_settings(HostSettings)
        if not 2 <= batch <= settings.batch_size:
            raise CommandError(
                f"--batch must be from 2 to RUSSET_BATCH_SIZE, which is {settings.batch_size}."
            )
        mlx = check_mlx(required=True)
        if mlx.level == "FAIL":
            raise CommandError(f"MLX: {mlx.text}")
        spec, sizes = _find(model), Sizes(prompt_tokens, reply_tokens, batch)
        connection.close()
        with staying_awake():
            checkpoints.fetch_model(spec.source, with_code=spec.trust_remote_code)  # Not to be timed.
            try:
                rows = asyncio.run(run_bench(spec, settings, sizes))
            except JobError as error:
                raise CommandError(error) from None
        self.stdout.write(table(spec, mlx.text, rows))
        if failed := [row.measure for row in rows if not row.passed]:
            raise CommandError(
                f"Not true on this machine: {'; '.join(failed)}. Please report it, with the table."
            )


def _find(text: str) -> ModelSpec:
    if registered := ServedModel.objects.filter(Q(name=text) | Q(aliases__name=text)).first():
        if registered.upstream:
            raise CommandError(f"{registered} is an outside model, and this times only what runs here.")
        return registered.spec
    return ModelSpec(text, checkpoints.normalise_source(text))

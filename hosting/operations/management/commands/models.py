import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from hosting.catalog.commits import is_on_hub
from hosting.catalog.editing import MODEL_FIELDS
from hosting.catalog.models import ServedModel, tool_formats
from hosting.catalog.prices import PRICE_FIELDS
from hosting.catalog.problems import problems_of
from hosting.catalog.registration import register
from hosting.core.commands import RussetCommand, add_actions, positive_number
from hosting.core.environment import fleet_settings
from hosting.core.errors import ApiError
from hosting.core.money import money_argument
from hosting.workers import disks, steering
from hosting.workers.models import Worker
from hosting.workers.roster import seen_within
from inference import checkpoints
from inference.damage import WEIGHTS
from inference.eligibility import split_hint
from inference.kinds import KINDS, POOLINGS
from inference.status import HostStatus

KV_BITS = {"8": 8, "4": 4, "off": None}
HELP = {
    "update": "move it to its source's newest commit, or to the files now in its folder",
    "revert": "give up a change that is under way or has failed",
    "load": "load it now, and try again what has failed",
    "unload": "unload it everywhere, once its requests are done",
    "remove": "unregister a model; its files and records stay",
}


class Command(RussetCommand):
    help = "Add, place, update and remove models. A running server sees a change at once."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = add_actions(parser)
        add = actions.add_parser("add", help="register a model, or change the one of this name")
        add.add_argument("name", metavar="NAME", help="what clients ask for")
        add.add_argument(
            "source",
            metavar="SOURCE",
            help="a Hugging Face id, with any @REVISION, a folder, or its name upstream",
        )
        add.add_argument("--kind", help=f"if the files do not say: {', '.join(KINDS)}")
        add.add_argument("--pooling", help=f"of an embedding model, if they do not: {', '.join(POOLINGS)}")
        add.add_argument("--adapter", metavar="SOURCE", help="a LoRA adapter")
        add.add_argument(
            "--draft",
            metavar="SOURCE",
            help="a small model or drafter that guesses tokens ahead; `off` leaves out the model's own head",
        )
        add.add_argument(
            "--chat-template", metavar="FILE", type=_text_of, help="in place of the checkpoint's"
        )
        add.add_argument(
            "--tool-format", choices=dict(tool_formats()), metavar="FORMAT", help="one of %(choices)s"
        )
        add.add_argument(
            "--context-limit", metavar="TOKENS", type=positive_number, help="below the model's own"
        )
        add.add_argument("--kv-bits", choices=KV_BITS, type=str.lower, help="quantize the KV cache")
        switch = argparse.BooleanOptionalAction
        add.add_argument("--trust-remote-code", action=switch, help="run Python from the checkpoint")
        add.add_argument("--pin", dest="pinned", action=switch, help="keep it loaded")
        add.add_argument("--workers", metavar="A,B", type=_names, help="where it may run; '' for anywhere")
        add.add_argument("--replicas", metavar="N", type=int, help="how many copies stay loaded; 0 for none")
        add.add_argument(
            "--split",
            metavar="HOW",
            type=lambda text: "" if text.strip().lower() == "off" else text,
            help="the workers serve it together, over unencrypted links: pipeline, tensor or off",
        )
        add.add_argument("--upstream", metavar="URL", help="an OpenAI-compatible service, ending in /v1")
        add.add_argument("--key-env", metavar="VAR", help="the gateway's variable that holds its key")
        add.add_argument("--fallbacks", metavar="A,B", type=_names, help="models to try in its place")
        add.add_argument("--fallback-on", metavar="WHEN", type=_names, help="any of unavailable,context,busy")
        add.add_argument("--fallback-wait", metavar="SECONDS", type=float, help="until it counts as busy")
        for field in PRICE_FIELDS:
            add.add_argument(
                f"--{field.replace('_', '-')}",
                metavar="AMOUNT",
                type=money_argument,
                default=argparse.SUPPRESS,
                help="of a million such tokens; `none` removes it",
            )
        add.add_argument("--no-download", action="store_true", help="leave that to its first request")
        actions.add_parser("list", help="list the registered models")
        prune = actions.add_parser(
            "prune", help="delete what Russet downloaded and no model uses, everywhere"
        )
        prune.add_argument("--dry-run", action="store_true", help="only say what would be deleted")
        parsers = {action: actions.add_parser(action, help=text) for action, text in HELP.items()}
        for each in parsers.values():
            each.add_argument("name", metavar="NAME")
        parsers["update"].add_argument(
            "--trust-remote-code", action="store_true", help="of the new commit too"
        )

    def handle(self, action: str, name: str = "", **options: Any) -> None:
        if action == "add":
            self._add(name, options)
        elif action == "list":
            self._list()
        elif action == "prune":
            self._prune(dry_run=options["dry_run"])
        elif model := ServedModel.objects.filter(name=name).first():
            try:
                self.stdout.write(_act(action, model, options))
            except ApiError as error:
                raise CommandError(error.message) from None
        else:
            raise CommandError(f"There is no model {name!r}. `russet models list` shows them.")

    def _add(self, name: str, options: dict[str, Any]) -> None:
        fields = {field: options[field] for field in MODEL_FIELDS if options.get(field) is not None}
        fields |= {field: options[field] for field in PRICE_FIELDS if field in options}
        if bits := options["kv_bits"]:
            fields["kv_bits"] = KV_BITS[bits]
        model = register(name, download=not options["no_download"], **fields)
        if model.upstream:
            self.stdout.write(f"Registered {model}, an outside model: {model.source} at {model.upstream}.")
            if model.key_env and model.key_env not in os.environ:
                self.stderr.write(f"{model.key_env} is not set here. Each gateway must be started with it.")
            return
        self.stdout.write(f"Registered {model.name}, from {model.spec.source}. {model.change_note}".strip())
        if is_on_hub(model.source) and not model.commit:
            self.stderr.write(
                f"The hub did not tell this machine the commit of {model.source}, so check its spelling. "
                "It will be served at the commit that is downloaded first."
            )
        workers = Worker.objects.filter(is_embedded=False, revoked_at=None)
        if model.replicas > (count := workers.count() if fleet_settings.redis_url else 1):
            self.stderr.write(f"Only {count} of {model.replicas} copies can be kept: each needs a worker.")
        if warning := _too_large(model, [each.status for each in workers]):
            self.stderr.write(warning)

    def _list(self) -> None:
        models = ServedModel.objects.prefetch_related("aliases")
        heading = ("NAME", "SOURCE", "ALIASES", "PINNED", "COMMIT", "WORKERS", "REPLICAS", "FALLBACKS")
        self.write_table([heading, *map(_row, models)])
        for model in models:
            notes = [problem.detail for problem in problems_of(model)]
            if model.plan.change and not model.plan.change.error:
                notes.append(model.change_note)
            for note in notes:
                self.stdout.write(f"{model}: {note if note.isprintable() else repr(note)}")

    def _prune(self, *, dry_run: bool) -> None:
        try:
            machines = disks.prune(dry_run=dry_run)
        except ApiError as error:
            raise CommandError(error.message) from None
        rows = [(x.name, y.source, y.commit[:12], disks.size(y.bytes)) for x in machines for y in x.pruned]
        if rows:
            self.write_table([("MACHINE", "SOURCE", "COMMIT", "SIZE"), *rows])
        freed = disks.size(sum(each.pruned_bytes for each in machines))
        self.stdout.write(f"{'Would free' if dry_run else 'Freed'} {freed}.")
        for each in machines:
            if each.error:
                self.stderr.write(f"{each.name} was left out. {each.error}")


def _act(action: str, model: ServedModel, options: dict[str, Any]) -> str:
    if action == "update":
        return steering.update(model, trust_remote_code=options["trust_remote_code"])
    if action == "revert":
        return steering.revert(model)
    if action == "unload":
        return steering.unload(model)
    if action == "remove":
        model.delete()
        return f"Removed {model}."
    if not (hosts := [row.status for row in seen_within()]):
        raise CommandError("No gateway is running, or it has no worker. Start one, and try again.")
    return steering.load(model, hosts)


def _too_large(model: ServedModel, workers: Sequence[HostStatus]) -> str:
    """Only a warning, since a larger worker may yet join."""
    budgets = {x.name: x.memory_budget for x in workers if x.memory_budget and model.may_be_on(x.name)}
    folder = checkpoints.find_local(model.spec.source) if budgets and not model.split else None
    weights = sum(path.stat().st_size for path in folder.glob(WEIGHTS) if path.exists()) if folder else 0
    if not weights or weights <= max(budgets.values()):
        return ""
    hint = split_hint(model.spec, model.workers or sorted(budgets))
    return f"Its weights, of {disks.size(weights)}, fit on no single worker. {hint}"


def _row(model: ServedModel) -> tuple[object, ...]:
    copies = ",".join(model.plan.copies)
    source = f"{model.source} + {model.adapter}" if model.adapter else model.source
    return (
        model.name,
        f"{model.source} at {model.upstream}" if model.upstream else source,
        ", ".join(map(str, model.aliases.all())),
        "yes" * model.pinned,
        model.served.commit,
        ",".join(model.workers) + (model.split and f" ({model.split} split)"),
        f"{model.replicas}{copies and f' on {copies}'}" if model.replicas else None,
        f"{','.join(model.fallbacks)} on {','.join(model.fallback_causes)}" if model.fallbacks else None,
    )


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _text_of(path: str) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path} as UTF-8 text ({error})") from None

"""Checks the files of the models that this machine runs, without loading or downloading any."""

from collections.abc import Iterator, Sequence

from hosting.operations.doctor.findings import Finding
from hosting.operations.doctor.formats import check_tool_formats
from inference import checkpoints, kinds
from inference.damage import damaged_files
from inference.jobs import NO_DRAFT, ModelSpec


def check_checkpoints(models: Sequence[ModelSpec]) -> Iterator[Finding]:
    sound = []
    for model in models:
        subject = f"model {model.name}"
        draft = None if model.draft == NO_DRAFT else model.draft
        sources = [source for source in (model.source, model.adapter, draft) if source]
        absent = [
            each for each in sources if not checkpoints.is_folder(each) and not checkpoints.find_local(each)
        ]
        if absent:
            yield Finding(
                "warn", subject, f"{absent[0]} is not all downloaded. Its first request will wait for that."
            )
            continue
        try:
            folders = [checkpoints.fetch_model(model.source), *map(checkpoints.fetch, sources[1:])]
            faults = [line for folder in folders for line in damaged_files(folder)]
            kind = "" if faults else kinds.check_servable(folders[0], model)
        except (checkpoints.SourceError, OSError, ValueError) as error:
            faults = [str(error)]
        yield from [Finding("FAIL", subject, fault) for fault in faults] or [
            Finding("ok", subject, model.source)
        ]
        sound += [] if faults or kind in kinds.SINGLE_PURPOSE_KINDS else [model]
    yield from check_tool_formats(sound)

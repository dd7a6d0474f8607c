"""`python -m inference.runner.prompts`: proves models' tool formats for `russet doctor`.

It reads a JSON list of models that are on this machine. For each it prints a line of JSON: the model's name,
and what its admin should be told, if anything.
"""

import json
import sys

import msgspec

from inference.checkpoints import find_local
from inference.jobs import ModelSpec
from inference.runner.prompts import Prompter


def warning(model: ModelSpec) -> str:
    folder = find_local(model.source)
    try:
        return Prompter(folder, model).tool_warning if folder else ""
    except Exception as error:  # A tokenizer and a template are programs, and may raise anything.
        return f"Its tool format could not be checked. {' '.join(str(error).split())[:500]}"


if __name__ == "__main__":
    for each in msgspec.json.decode(sys.stdin.read(), type=list[ModelSpec]):
        print(json.dumps([each.name, warning(each)]), flush=True)

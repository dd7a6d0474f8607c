"""Takes Claude Code through a tool loop, a picture, a deferred tool and a compaction, against a new Russet.

Run it in a network namespace that has only loopback, as docs/clients.md shows.
"""

import argparse
import json
import os
import socket
import sys
import tempfile
from functools import partial
from pathlib import Path

from PIL import Image

from inference.pictures import PLACEHOLDER
from tests.clients import checkpoint
from tests.clients.checkpoint import COMMAND, MODEL, QUESTION, RESULT, SUCCESS
from tests.clients.running import passes
from tests.support.deployment import Deployment

CONTEXT, REPLY, NEARLY_FULL = 40_000, 4_000, 26_000
SUMMARY = "russet-summary"
TASKS = {
    "tool loop": QUESTION,
    "picture": "Look at the square.",
    "deferred tool": "Search the web for apples.",
    "compaction": "Fill the context.",
}
SCRIPTS = {
    "success": SUCCESS,
    "failure": "The result is wrong.",
    "summary": f"<summary>{SUMMARY}</summary>",
    "bash": checkpoint.call("Bash", {"command": COMMAND}),
    "read": checkpoint.call("Read", {"file_path": "square.png"}),
    "load": checkpoint.call("ToolSearch", {"query": "select:WebSearch", "max_results": 1}),
    "search": checkpoint.call("WebSearch", {"query": "russet apples"}),
    "filler": "a" * NEARLY_FULL,  # A script's prompt is as long as all the scripts before it.
    "late": checkpoint.call("Bash", {"command": "echo russet-43"}),
}
# The model follows the first rule whose words are all in its prompt.
RULES = [
    (["summary of the conversation", TASKS["compaction"]], "summary"),
    ([SUMMARY], "success"),
    ([TASKS["compaction"], "russet-43"], "failure"),
    ([TASKS["compaction"], RESULT], "late"),  # It compacts only once there is an earlier step to sum up.
    ([TASKS["compaction"]], "bash"),
    ([RESULT], "success"),
    ([TASKS["picture"], "square.png", PLACEHOLDER], "success"),
    (["nothing was searched"], "success"),
    (["russet apples"], "failure"),
    ([TASKS["deferred tool"], "This tool is loaded"], "search"),
    (["<tool_response>"], "failure"),
    ([TASKS["deferred tool"]], "load"),
    ([TASKS["picture"]], "read"),
    ([QUESTION], "bash"),
]
OPTIONS = ("--model", MODEL, "--max-turns", "6", "--allowedTools", "Bash", "Read", "WebSearch")
_CUE = """\
{%%- set rule = namespace(cue='') -%%}
{%%- for words, name in %s if not rule.cue and not words | reject('in', rendered) | list -%%}
{%%- set rule.cue = name -%%}
{%%- endfor -%%}
{%%- set cue = rule.cue -%%}"""


def setup(program, task, site, home):
    Image.new("RGB", (64, 64), "blue").save(home / "square.png")
    environment = {
        "ANTHROPIC_BASE_URL": site.url,
        "ANTHROPIC_AUTH_TOKEN": site.key,
        **{f"ANTHROPIC_DEFAULT_{line}_MODEL": MODEL for line in ("OPUS", "SONNET", "HAIKU")},
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(CONTEXT),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(REPLY),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "ENABLE_TOOL_SEARCH": "true",
        "TMPDIR": str(home),
    }
    return [program, "--print", task, *OPTIONS], environment


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=os.path.abspath)
    program = parser.parse_args().program
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("this machine has a network: use a namespace with only loopback")
    with tempfile.TemporaryDirectory() as folder:
        built = checkpoint.with_cue(Path(folder) / "checkpoint", SCRIPTS, _CUE % json.dumps(RULES))
        with Deployment(folder, {MODEL: built}) as site:
            site.start()
            results = [passes(name, partial(setup, program, task), site) for name, task in TASKS.items()]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())

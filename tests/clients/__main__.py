"""Has each given client complete a tool loop or a search against a new Russet, over each API it speaks."""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.clients import checkpoint, setups
from tests.clients.running import passes
from tests.support.deployment import Deployment
from tests.support.pooling import MARCO, MINILM

# Each client's option, set-up and APIs.
CLIENTS = {
    "langchain": (
        "python",
        partial(setups.framework, "langchain"),
        ["chat", "responses", "messages", "ollama"],
    ),
    "agents": ("python", partial(setups.framework, "agents"), ["chat", "responses", "stored", "websocket"]),
    "codex": ("codex", setups.codex, ["responses", "websocket"]),
    "opencode": ("opencode", setups.opencode, ["chat", "responses", "messages"]),
    "llamaindex": ("llamaindex", setups.llamaindex, ["search"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", type=os.path.abspath, help="one that has LangChain and the Agents SDK")
    parser.add_argument("--codex", type=os.path.abspath, help="the program")
    parser.add_argument("--opencode", type=os.path.abspath, help="the program")
    parser.add_argument("--llamaindex", type=os.path.abspath, help="a Python that has it")
    programs = vars(parser.parse_args())
    if not any(programs.values()):
        parser.error("name at least one client")
    with tempfile.TemporaryDirectory() as folder:
        models = {checkpoint.MODEL: checkpoint.build(Path(folder) / "checkpoint")}
        models |= {"minilm": MINILM, "marco": MARCO} if programs["llamaindex"] else {}
        with Deployment(folder, models) as site:
            site.start()
            results = [
                passes(f"{name} {api}", partial(setup, programs[option], api), site)
                for name, (option, setup, apis) in CLIENTS.items()
                if programs[option]
                for api in apis
            ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())

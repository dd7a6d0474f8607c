"""Has each given client complete a tool loop or a search against a new Russet, over each API it speaks."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.clients import checkpoint, setups
from tests.support.deployment import Deployment
from tests.support.pooling import MARCO, MINILM

# Each client's option, set-up and APIs.
CLIENTS = {
    "langchain": ("python", partial(setups.framework, "langchain"), ["chat", "responses", "messages"]),
    "agents": ("python", partial(setups.framework, "agents"), ["chat", "responses", "stored", "websocket"]),
    "codex": ("codex", setups.codex, ["responses", "websocket"]),
    "opencode": ("opencode", setups.opencode, ["chat", "responses", "messages"]),
    "llamaindex": ("llamaindex", setups.llamaindex, ["search"]),
}


def passes(name, setup, site):
    home = Path(tempfile.mkdtemp(dir=site.folder))
    command, environment = setup(site, home)
    earlier = {row["id"] for row in site.sql("SELECT id FROM records_request")}
    result = subprocess.run(
        command,
        env={"PATH": os.environ["PATH"], "HOME": str(home)} | environment,
        cwd=home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    ids = [row["id"] for row in site.sql("SELECT id FROM records_request ORDER BY created_at")]
    records = [site.record(request_id) for request_id in ids if request_id not in earlier]
    passed = result.returncode == 0 and checkpoint.SUCCESS in result.stdout
    requests = ", ".join(f"{r['api']}/{r['transport']} {r['finish_reason'] or r['status']}" for r in records)
    print(f"{'ok' if passed else 'FAILED':7}{name:21}{requests}", flush=True)
    if not passed:
        print(result.stdout[-2000:], result.stderr[-2000:], sep="\n", flush=True)
    return passed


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

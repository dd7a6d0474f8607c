"""Runs schemathesis on a server's OpenAPI description: `python -m tests.api.fuzz PATH/TO/schemathesis`.

It fails on a 500, a hang, a reply that breaks the description, a traceback or a runner's death.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment

MODEL = "model"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def narrowed(description):
    """Or nearly every request would end at an unknown model or response, and never reach the runner."""
    schemas = description["components"]["schemas"]
    for name, schema in schemas.items():
        if name.endswith("Request"):
            schema["properties"]["model"] = {"const": MODEL}
    schemas["ResponsesRequest"]["required"].append("input")
    schemas["ResponsesRequest"]["properties"]["previous_response_id"] = {"type": "null"}
    return description


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schemathesis", type=lambda path: Path(path).absolute())
    parser.add_argument("--seconds", type=int, default=180)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, {}) as site:
        firehose = Checkpoints(site.folder).firehose()
        site.run("models", "add", MODEL, str(firehose), "--context-limit=800")
        described = site.folder / "openapi.json"
        description = site.start().http.get(f"{site.url}/openapi.json").json()
        described.write_text(json.dumps(narrowed(description)))
        command = [options.schemathesis, "run", described, f"--url={site.url}", f"--checks={CHECKS}"]
        command += [f"--header=Authorization: Bearer {site.key}", "--request-timeout=60"]
        command += [f"--max-time={options.seconds}", f"--seed={options.seed}", "--phases=fuzzing,stateful"]
        failed = subprocess.run(command, cwd=folder).returncode
        print(*site.sql("SELECT api, status, COUNT(*) AS n FROM records_request GROUP BY 1, 2"), sep="\n")
        faults = [line for line in site.gateway.log.splitlines() if " ERROR " in line or "Traceback" in line]
        retried = site.sql("SELECT id FROM records_request WHERE json_array_length(attempts) > 1")
    print(f"Errors in the log: {faults}. Requests that lost their runner: {retried}.")
    return int(bool(failed or faults or retried))


if __name__ == "__main__":
    sys.exit(main())

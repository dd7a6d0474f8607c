"""Runs schemathesis on a server's OpenAPI description: `python -m tests.api.fuzz PATH/TO/schemathesis`.

It fails on a 500, a hang, a reply that breaks the description, a traceback or a runner's death, and if one
of the four APIs never got as far as a reply.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment

MODEL = "model"
APIS = {"chat", "responses", "messages", "completions"}
SELDOM_VALID = ("suffix", "best_of", "logit_bias", "echo")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def narrowed(description, stored):
    """Or nearly every request would end at an unknown model or response, and never reach the runner."""
    schemas = description["components"]["schemas"]
    for name, schema in schemas.items():
        if name.endswith("Request"):
            schema["properties"]["model"] = {"const": MODEL}
    schemas["ResponsesRequest"]["required"].append("input")
    whole = schemas["CompletionRequest"]
    fields = {name: field for name, field in whole["properties"].items() if name not in SELDOM_VALID}
    plain = whole | {"properties": fields | {"prompt": {"type": "string", "minLength": 1}}}
    schemas["CompletionRequest"] = {"anyOf": [plain, whole]}
    *kept, doomed = stored
    schemas["ResponsesRequest"]["properties"]["previous_response_id"] = {"enum": [None, *kept]}
    for route in description["paths"].values():
        for method, operation in route.items():
            for parameter in operation.get("parameters", ()):
                if parameter["name"] == "response_id":
                    parameter["schema"] = {"enum": [*([doomed] if method == "delete" else kept), "resp_none"]}
    return description


def store_responses(site):
    create = partial(site.client().responses.create, model=MODEL, input="script:prose", max_output_tokens=4)
    first = create()
    return [first.id, create(previous_response_id=first.id).id, create(background=True).id, create().id]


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
        stored = store_responses(site)
        described.write_text(json.dumps(narrowed(description, stored)))
        command = [options.schemathesis, "run", described, f"--url={site.url}", f"--checks={CHECKS}"]
        command += [f"--header=Authorization: Bearer {site.key}", "--request-timeout=60"]
        command += [f"--max-time={options.seconds}", f"--seed={options.seed}", "--phases=fuzzing,stateful"]
        failed = subprocess.run(command, cwd=folder).returncode
        print(*site.sql("SELECT api, status, COUNT(*) AS n FROM records_request GROUP BY 1, 2"), sep="\n")
        completed = site.sql("SELECT id, api FROM records_request WHERE status = 'completed'")
        unreached = APIS - {record["api"] for record in completed if record["id"] not in stored}
        faults = [line for line in site.gateway.log.splitlines() if " ERROR " in line or "Traceback" in line]
        retried = site.sql("SELECT id FROM records_request WHERE json_array_length(attempts) > 1")
    print(f"Errors in the log: {faults}. Requests that lost their runner: {retried}.")
    print(f"APIs that gave no reply: {sorted(unreached)}.")
    return int(bool(failed or faults or retried or unreached))


if __name__ == "__main__":
    sys.exit(main())

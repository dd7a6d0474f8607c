"""Has the release fill an installation on each database, and saves it with the release's answers about it.

python -m tests.upgrades.save_data ../released
"""

import json
import re
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment
from tests.support.services import PostgresServer
from tests.support.waiting import eventually
from tests.upgrades import data, release

# What only the dashboard's forms set, and a token that outlives the hour that the API allows.
SET_UP = """
from hosting.accounts.callers import mint_token
from hosting.accounts.models import ApiKey, User
from hosting.catalog.models import Alias, ServedModel

ServedModel.objects.create(name="spare", source="example/spare", context_limit=512, temperature=0.5)
Alias.objects.create(name="gpt-4o", model=ServedModel.objects.get(name="orchard"))
User.objects.filter(username="member").update(token_budget=10**9, budget_period="day", concurrent_requests=9)
User.objects.filter(username="former").update(is_active=False)
ApiKey.objects.filter(name="limited").update(allowed_models=["orchard"], requests_per_minute=1)
ApiKey.objects.filter(name="expired").update(expires_at="2020-01-01T00:00Z")
print(mint_token(ApiKey.objects.get(name="laptop"), "visitor", "orchard", 2**33))
"""
OWNERS = {"laptop": "member", "limited": "zoë", "revoked": "member", "expired": "member", "left": "former"}
WEIGH = {"name": "weigh", "parameters": {"type": "object", "properties": {"fruit": {"type": "string"}}}}


def make_credentials(site):
    keys = {
        name: site.run("keys", "create", user, "--name", name).stdout.strip() for name, user in OWNERS.items()
    }
    site.run("keys", "revoke", keys["revoked"])
    return {
        "keys": keys,
        "token": site.run("manage", "shell", "-v0", "-c", SET_UP).stdout.strip(),
        "password": eventually(lambda: re.search(r"Password: +(\w+)", site.gateway.log))[1],
        "secret_key": (site.settings["home"] / "secret_key").read_text(),
    }


def converse(site, token):
    """Leaves records, a parser failure and stored responses. Returns the responses' ids."""
    client, tools = site.client(), [{"type": "function"} | WEIGH]
    for script in data.REPLIES:
        client.chat.completions.create(
            model="gpt-4o",
            messages=[{"role": "user", "content": f"script:{script}"}],
            tools=[{"type": "function", "function": WEIGH}],
        )

    def respond(input, client=client, **fields):
        return client.responses.create(model="orchard", input=input, **fields)

    first = respond("script:call", tools=tools, instructions="Be brief.", metadata={"nul": "\0"})
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "script:plain"}
    second = respond([result], previous_response_id=first.id)
    deleted = respond("Größer? script:plain", previous_response_id=second.id)
    last = respond("And then? script:plain", previous_response_id=deleted.id)
    branch = respond("Or else? script:plain", previous_response_id=second.id)
    client.responses.delete(deleted.id)
    *_, ending = respond("script:plain", background=True, stream=True)
    visitors = respond("script:plain", site.client(token))
    responses = {"first": first, "second": second, "last": last, "branch": branch, "deleted": deleted}
    responses |= {"background": ending.response, "visitors": visitors}
    for response in responses.values():
        site.record(response.id)
    return {name: response.id for name, response in responses.items()}


def use(site):
    facts = make_credentials(site)
    site.key = facts["keys"]["laptop"]
    ids = facts["responses"] = converse(site, facts["token"])
    paths = [f"responses/{ids[name]}" for name in ("first", "second", "last", "branch", "background")]
    paths += [f"{path}/input_items?order=asc" for path in paths]
    facts["answers"] = {path: site.http.get(path).raise_for_status().json() for path in paths}
    events = site.client().responses.retrieve(ids["background"], stream=True)
    facts["events"] = [event.to_dict() for event in events]
    facts["records"] = [json.loads(line) for line in site.run("requests", "--json").stdout.splitlines()]
    return facts


def dump(site, postgres):
    if url := site.settings["database_url"]:
        command = [postgres.pg_ctl.resolve().with_name("pg_dump"), "--inserts", "--no-owner", url]
        script = subprocess.check_output(command, text=True)
        # Comments, and what only psql or this version of the server understands.
        return re.sub(r"(?m)^(--.*|\\.*|SET .*|)\n", "", script)
    with closing(sqlite3.connect(site.settings["home"] / "russet.sqlite3")) as connection:
        return "\n".join(connection.iterdump()) + "\n"


def save(database, folder, postgres):
    checkpoint = data.build_checkpoint(Checkpoints(folder))
    url = postgres.new_database() if database == "postgresql" else None
    with Deployment(folder, {"orchard": checkpoint}, database_url=url) as site:
        facts = use(site.start())
    files = {"sql": dump(site, postgres), "json": json.dumps(facts, indent=1, ensure_ascii=False) + "\n"}
    machine = re.escape(socket.gethostname().partition(".")[0])
    for suffix, text in files.items():
        text = re.sub(rf"""(?<=['"]){machine}\b""", "studio", text.replace(str(folder), "/models"))
        (release.SAVED / f"{database}.{suffix}").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    with release.running(release.programs_from_arguments(__doc__)), PostgresServer() as server:
        for name in data.DATABASES:
            with tempfile.TemporaryDirectory() as scratch:
                save(name, Path(scratch), server)

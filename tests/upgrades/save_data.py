"""Has a release fill an installation on each database, and saves it with the release's answers about it.

git worktree add ../released COMMIT
python -m tests.upgrades.save_data ../released FORMAT
"""

import argparse
import gzip
import json
import os
import re
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from tests.batches import support as batches
from tests.monitoring.hook import Hook
from tests.support.checkpoints import Checkpoints
from tests.support.deployment import Deployment
from tests.support.services import PostgresServer
from tests.support.waiting import eventually
from tests.upgrades import data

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
TEAMS = """
[models.spare]
draft = "example/draft"
kv_bits = 8

[teams.pickers]
members = ["picker"]
managers = ["foreman"]
token_budget = 1000000
member_limits.picker.token_budget = 1
"""
MACHINE = socket.gethostname().partition(".")[0]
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


def use_teams(site):
    """Leaves a team with a spent share, and so an alert, a refusal and entries in the audit log."""
    (site.folder / "teams.toml").write_text(TEAMS, encoding="utf-8")
    site.run("apply", site.folder / "teams.toml")
    linked = "oidc_issuer = 'https://id.example', oidc_subject = 's', oidc_confirmed_at = date_joined"
    site.sql(f"UPDATE accounts_user SET {linked} WHERE id = 2")
    options = {
        "service": ["--service", "--team", "pickers"],
        "share": ["picker", "--team", "pickers"],
        "flex": ["member", "--flex", "--name", "night"],
        "admin": ["admin", "--admin"],
    }
    keys = {name: site.run("keys", "create", *each).stdout.strip() for name, each in options.items()}
    site.record(data.ask(site, keys["service"]).json()["id"])
    eventually(lambda: data.ask(site, keys["share"]).status_code == 429)
    eventually(lambda: site.sql("SELECT 1 FROM records_refusal"))
    eventually(lambda: site.sql("SELECT 1 FROM alerts_notice WHERE sent_at IS NOT NULL"))
    # A budget renews, so only a block holds for good.
    site.sql("UPDATE accounts_membership SET token_budget = 0 WHERE token_budget IS NOT NULL")
    return {"team_keys": keys}


def use_batches(site):
    """Leaves a finished batch, and one that waits because the only host is drained."""
    client, lines = site.client(), batches.jsonl([data.question(), data.question() | {"temperature": 9}])
    finished, answers, errors = batches.outcome(client, batches.start(client, lines))
    site.run("workers", "drain", MACHINE)
    eventually(lambda: not site.gateway.answers("/readyz"))
    waiting = batches.start(client, batches.jsonl([data.question()] * 2))
    batches.until(client, waiting, lambda now: now.status == "in_progress")
    site.sql("UPDATE batches_batch SET expires_at = '2126-01-01 00:00:00' WHERE id = ?", waiting.id)
    return {"batch": finished.to_dict(), "batch_results": [answers, errors], "waiting_batch": waiting.id}


def use(site):
    facts = make_credentials(site)
    site.key = facts["keys"]["laptop"]
    ids = facts["responses"] = converse(site, facts["token"])
    paths = [f"responses/{ids[name]}" for name in ("first", "second", "last", "branch", "background")]
    paths += [f"{path}/input_items?order=asc" for path in paths]
    facts["answers"] = {path: site.http.get(path).raise_for_status().json() for path in paths}
    events = site.client().responses.retrieve(ids["background"], stream=True)
    facts["events"] = [event.to_dict() for event in events]
    facts |= use_teams(site) | use_batches(site)
    facts["export"] = site.run("export").stdout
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


def save(database, folder, postgres, target):
    checkpoint = data.build_checkpoint(Checkpoints(folder))
    url = postgres.new_database() if database == "postgresql" else None
    with Hook() as hook:
        settings = {"database_url": url, "alert_urls": hook.url, "alert_seconds": 2} | data.KEEP_FOR_GOOD
        with Deployment(folder, {"orchard": checkpoint}, **settings) as site:
            facts = use(site.start())
    files = {"sql": dump(site, postgres), "json": json.dumps(facts, indent=1, ensure_ascii=False) + "\n"}
    site.run("backup", folder / "backup")
    files["backup.jsonl"] = gzip.decompress((folder / "backup").read_bytes()).decode()
    for suffix, text in files.items():
        text = re.sub(
            rf"""(?<=['"]){re.escape(MACHINE)}\b""", "saved-mac", text.replace(str(folder), "/models")
        )
        (target / f"{database}.{suffix}").write_text(text, encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path, help="of the release")
    parser.add_argument("format", type=int, help="names the folder to save in")
    options = parser.parse_args()
    target = data.SAVED / str(options.format)
    target.mkdir(exist_ok=True)
    os.environ["PYTHONPATH"] = str(
        options.checkout.resolve()
    )  # Every `russet` process then runs the release.
    with PostgresServer() as server:
        for database in data.DATABASES:
            with tempfile.TemporaryDirectory() as scratch:
                save(database, Path(scratch), server, target)


if __name__ == "__main__":
    main()

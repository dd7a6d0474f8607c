"""The saved installations: the checkpoint that they served, and how to restore one."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

from tests.support.asking import bearer

SAVED = Path(__file__).with_name("released")
DATABASES = ("sqlite", "postgresql")
KEEP_FOR_GOOD = dict.fromkeys(("record_days", "excerpt_days", "response_days", "file_days"), 36_500)
REPLIES = {
    "plain": "Russets keep till März 🍎.",
    "call": '<tool_call>\n{"name": "weigh", "arguments": {"fruit": "pear"}}\n</tool_call>',
    "broken": "<tool_call>\nno call at all\n</tool_call>",
}


def build_checkpoint(checkpoints):
    return checkpoints.scripted("orchard", "hermes", [{"id": x, "output": y} for x, y in REPLIES.items()])


def question(model="gpt-4o"):
    return {"model": model, "messages": [{"role": "user", "content": "script:plain"}]}


def ask(site, key, model="gpt-4o"):
    return site.http.post("chat/completions", json=question(model), headers=bearer(key))


def saved(format, name):
    return (SAVED / str(format) / name).read_text(encoding="utf-8")


def restore(site, database, format):
    """Fills an empty deployment. Returns its credentials, and what the release answered about it."""
    facts = json.loads(saved(format, f"{database}.json"))
    script = saved(format, f"{database}.sql")
    home = site.settings["home"]
    home.mkdir(mode=0o700)
    (home / "secret_key").write_text(facts["secret_key"])
    if database == "sqlite":
        with closing(sqlite3.connect(home / "russet.sqlite3")) as connection:
            connection.executescript(script)
    else:
        with psycopg.connect(site.settings["database_url"]) as connection:
            connection.execute(script)
    return facts

"""Runs one client in an empty home, and reports what Russet recorded of it."""

import os
import subprocess
import tempfile
from pathlib import Path

from tests.clients import checkpoint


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

"""Has the release send one of each fleet message, and saves them as the golden files.

python -m tests.upgrades.save_wire ../released
"""

import json
import subprocess

from tests.support.services import RedisServer
from tests.upgrades import release, wire

if __name__ == "__main__":
    programs = release.programs_from_arguments(__doc__)
    with RedisServer() as server:
        captured = json.loads(subprocess.check_output([programs / "python", "-I", wire.__file__, server.url]))
    for name, value in captured.items():
        text = json.dumps(value, ensure_ascii=False) + "\n"
        (release.SAVED / "wire" / f"{name}.json").write_text(text, encoding="utf-8")

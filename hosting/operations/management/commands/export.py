from typing import Any

import tomli_w

from hosting.core.commands import RussetCommand
from hosting.operations.configuration.document import exported


class Command(RussetCommand):
    help = "Print models, teams, users and their limits as TOML, for `russet apply`. It holds no secret."

    def only_reads(self, options: dict[str, Any]) -> bool:
        return True

    def handle(self, **options: Any) -> None:
        sections = {section: entries for section, entries in exported().items() if entries}
        self.stdout.write(tomli_w.dumps(sections), ending="")

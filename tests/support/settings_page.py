"""Writes docs/settings.md from the settings classes. Run it with `make settings-page`."""

from pathlib import Path

import msgspec

from hosting.core.environment import GatewaySettings
from hosting.core.sso_settings import SsoSettings
from inference.environment import description, variable_name
from inference.settings import FleetSettings, HostSettings, WorkerSettings

PAGE = Path(__file__).parents[2] / "docs" / "settings.md"
SECTIONS = {
    "Gateway": GatewaySettings,
    "Single sign-on": SsoSettings,
    "Machines that run models": HostSettings,
    "Fleet": FleetSettings,
    "Workers": WorkerSettings,
}
OPENING = """\
# Settings

Settings are environment variables. A wrong value stops the command with one line that names it.
Downloads also honour the Hugging Face variables, such as `HF_TOKEN` and `HF_HOME`.
`make settings-page` writes this page from the code.
"""


def render():
    lines, listed = [OPENING], set()
    for title, settings in SECTIONS.items():
        fields = [field for field in msgspec.structs.fields(settings) if field.name not in listed]
        listed.update(field.name for field in fields)  # Gateways and hosts both read RUSSET_HOME.
        lines += [
            f"## {title}\n",
            f"{settings.__doc__}\n",
            "| Variable | Default | Meaning |",
            "| --- | --- | --- |",
        ]
        lines += [
            f"| `{variable_name(field)}` | {_shown(field.default)} | {description(field)} |"
            for field in fields
        ]
        lines.append("")
    return "\n".join(lines)


def _shown(default):
    if default is None:
        return ""
    text = ",".join(default) if isinstance(default, tuple) else str(default)
    return f"`{text.lower() if isinstance(default, bool) else text}`" if text else ""


if __name__ == "__main__":
    PAGE.write_text(render())

"""Runs the released Russet. Only the scripts here need it; the tests read what those have saved.

git worktree add ../released 9be2d2e
python3 -m venv ../released/.venv && ../released/.venv/bin/pip install ../released
"""

import argparse
import contextlib
import tempfile
from pathlib import Path
from unittest import mock

SAVED = Path(__file__).absolute().with_name("released")


def programs_from_arguments(description):
    """The folder that holds the release's `russet` and `python`."""
    parser = argparse.ArgumentParser(description=description, epilog=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("checkout", type=Path, help="of the release, with its own .venv")
    programs = parser.parse_args().checkout.absolute() / ".venv" / "bin"
    if not (programs / "russet").exists():
        parser.error(f"{programs} holds no `russet`. See --help.")
    return programs


@contextlib.contextmanager
def running(programs):
    """Meanwhile, a Deployment starts the release's processes, in a folder where they cannot import ours."""
    with (
        mock.patch("tests.support.deployment.RUSSET", str(programs / "russet")),
        contextlib.chdir(tempfile.gettempdir()),
    ):
        yield

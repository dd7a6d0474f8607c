"""What is written twice, or generated, has not drifted."""

import re
import tomllib
from pathlib import Path

import pytest
from django.core.management import call_command

from hosting.transport import bounds
from tests.support import settings_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_is_current():
    assert settings_page.PAGE.read_text() == settings_page.render(), "run `make settings-page`"


def test_the_gateway_group_is_the_dependencies_less_the_runners():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    everything, gateway = project["project"]["dependencies"], project["dependency-groups"]["gateway"]
    assert everything[: len(gateway)] == gateway
    assert not any("mlx" in requirement for requirement in gateway)


@pytest.mark.django_db
def test_the_migrations_match_the_models():
    call_command("makemigrations", check=True, dry_run=True)


def test_the_api_page_states_every_bound():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [
        name for name, value in vars(bounds).items() if name.isupper() and f"| {value:,} " not in page
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_name_a_heading(page):
    def anchors(name):
        text = (page.parent / name if name else page).read_text()
        headings = re.findall(r"^#+ (.+)", re.sub(r"(?s)```.*?```", "", text), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#([^)\s]+)\)", page.read_text())
    assert [f"{name}#{anchor}" for name, anchor in links if anchor not in anchors(name)] == []

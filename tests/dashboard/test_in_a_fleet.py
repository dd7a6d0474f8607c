"""The pages on PostgreSQL with two workers, behind Caddy, which sends each request to one of two gateways."""

import json
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.dashboard.audit import VIEWS, findings, install_axe
from tests.dashboard.browser import CASES, HURRY, LAPTOP, PHONE, go, new_profile, say, sign_in, watched
from tests.dashboard.pages import MODELS
from tests.dashboard.specimens import LONG_MODEL, PASSWORD
from tests.fleet.cluster import heartbeats, is_serving
from tests.support.deployment import Deployment, Process, environment
from tests.support.services import PostgresServer, RedisServer, free_port, require_program
from tests.support.waiting import eventually

WORKERS = ("left", "right")
CADDYFILE = """{{
    admin off
    auto_https disable_redirects
    skip_install_trust
    grace_period 1s
}}
{url} {{
    bind 127.0.0.1
    tls internal
    reverse_proxy {gateways} {{
        lb_policy random
        lb_try_duration 1s
        lb_try_interval 10ms
    }}
}}
"""
# Routes that give data, or lead elsewhere.
NO_PAGES = {"admin:autocomplete", "admin:view_on_site", "admin:search", "batch_file", "sso", "sso_callback"}


def start_proxy(fleet):
    gateways = " ".join(gateway.url for gateway in fleet.gateways)
    config = fleet.folder / "Caddyfile"
    config.write_text(CADDYFILE.format(url=fleet.public_url, gateways=gateways))
    folders = dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(fleet.folder))
    command = [require_program("caddy"), "run", "--config", config]
    return Process(command, environment() | folders, fleet.folder / "proxy.log")


def is_ready(fleet):
    return [is_serving(status, "scripted") for status in heartbeats(fleet.redis).values()] == [True, True]


@pytest.fixture(scope="module")
def fleet(checkpoints, tmp_path_factory):
    models = {"scripted": checkpoints.scripted("dashboard", "hermes", CASES)}
    url = f"https://127.0.0.1:{free_port()}"
    with RedisServer() as redis, PostgresServer() as postgres, ExitStack() as stack:
        settings = {"redis_url": redis.url, "database_url": postgres.new_database(), "public_url": url}
        fleet = stack.enter_context(Deployment(tmp_path_factory.mktemp("fleet"), models, **settings))
        fleet.redis, fleet.public_url = redis, url
        for name in WORKERS:
            fleet.start_worker(name)
        fleet.start_gateway()
        fleet.sql("UPDATE catalog_servedmodel SET pinned = true")
        fleet.start_gateway()
        proxy = start_proxy(fleet)
        stack.callback(proxy.stop)
        env = environment(**fleet.settings) | {"DJANGO_SETTINGS_MODULE": "hosting.settings"}
        command = [sys.executable, "-m", "tests.dashboard.specimens"]
        fleet.routes = json.loads(subprocess.check_output(command, env=env, cwd=Path(__file__).parents[2]))
        eventually(lambda: "certificate obtained" in proxy.log and is_ready(fleet), 180)
        yield fleet


@pytest.fixture(scope="module")
def admins_profile(browser, fleet):
    profile = new_profile(browser, ignore_https_errors=True, base_url=fleet.public_url)
    with watched(profile) as page:
        sign_in(page, fleet.public_url, "owner", PASSWORD)
    return profile


@pytest.fixture(scope="module")
def axe(tmp_path_factory):
    return install_axe(tmp_path_factory.mktemp("axe"))


def row_of(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))


def open_model(page, fleet, action):
    (model,) = fleet.sql("SELECT id FROM catalog_servedmodel WHERE name = 'scripted'")
    page.goto(f"{fleet.public_url}{MODELS}{model['id']}/{action}/")


def slow_down(runners, done):
    """A runner that stood quite still would be taken for frozen, and replaced."""
    while not done.wait(0.05):
        for runner in runners:
            runner.suspend()
        done.wait(0.7)
        for runner in runners:
            runner.resume()


@contextmanager
def slow_reply(profile, fleet):
    """Gives the name of the worker that has it."""

    def busy_worker():
        statuses = heartbeats(fleet.redis).items()
        return next(
            (name for name, status in statuses if any(x.get("running") for x in status["models"])), None
        )

    eventually(lambda: is_ready(fleet))
    with watched(profile) as chat, ExitStack() as stack:
        chat.goto(f"{fleet.public_url}/playground/?model=scripted")
        expect(say(chat, "script:long")).to_contain_text("Once")
        name = eventually(busy_worker)
        done = threading.Event()
        brake = threading.Thread(target=slow_down, args=[fleet.workers[WORKERS.index(name)].runners(), done])
        brake.start()
        stack.callback(brake.join)
        stack.callback(done.set)
        yield name


@pytest.mark.timeout(600)
@pytest.mark.parametrize("on_a_phone", [True, pytest.param(False, marks=pytest.mark.long)])
def test_every_page_can_be_used_in_both_themes_and_on_a_phone(page, fleet, axe, on_a_phone):
    found, seen = [], set()
    light, phone, dark = VIEWS
    page.set_viewport_size(PHONE if on_a_phone else LAPTOP)
    for name, address in fleet.routes.items():
        response = page.request.get(fleet.public_url + address)
        if name in NO_PAGES or response.status == 405:
            continue
        assert response.status in (200, 403), f"{name} needs a row in specimens.py, or a place in NO_PAGES"
        identity = response.url if response.ok else response.status
        if response.ok and name.endswith("_history"):  # Each leads to the audit log.
            identity = "history"
        if "<html" not in response.text() or identity in seen:
            continue
        seen.add(identity)
        page.goto(response.url)
        if name == "docs":
            expect(page.get_by_text("Continue a chat").first).to_be_visible()
        # The sidebar is the same on each, and the next test audits it.
        # A phone hides only it and tables' headings, so only a page with a table needs the wide dark view.
        views = [phone] if on_a_phone else [light, dark] if "<thead" in response.text() else [light]
        found += [f"{name}: {finding}" for finding in findings(page, axe, ["#nav-sidebar"], views)]
    assert len(seen) > 25
    assert not found, "\n".join(found)


def test_so_can_the_pages_that_no_address_leads_to(page, browser, fleet, axe):
    page.goto(f"{fleet.public_url}/playground/?model=scripted")
    page.get_by_role("button", name="Use an example").click()
    expect(say(page, "script:markdown")).to_contain_text("stop ·")
    expect(say(page, "script:call")).to_contain_text("tool_calls ·")
    page.get_by_role("button", name="Edit").first.click()
    page.get_by_role("button", name="Theme, password").click()
    found = [*findings(page, axe)]

    page.goto(f"{fleet.public_url}{MODELS}add/")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("This field is required")).to_be_visible()
    found += findings(page, axe)

    go(page, "Keys and usage")
    page.get_by_label("Name").fill("audited")
    page.get_by_role("button", name="Create key").click()
    expect(page.locator("pre").first).to_contain_text(f"curl {fleet.public_url}/v1/")
    found += findings(page, axe)

    with new_profile(browser, ignore_https_errors=True) as profile, watched(profile) as strangers:
        for address in ("/", "/nowhere/"):
            strangers.goto(fleet.public_url + address)
            found += findings(strangers, axe)
    assert not found, "\n".join(found)


def test_one_sign_in_serves_both_gateways_and_their_records_are_one_list(page, fleet):
    page.goto("/")
    assert all(cookie["secure"] for cookie in page.context.cookies() if cookie["name"] != "russet_zone")
    expect(page.locator(".rs-host h2")).to_have_text(WORKERS)
    records = {}

    def chat():
        page.goto(f"{fleet.public_url}/playground/?model=scripted")
        reply = say(page, "script:short")
        expect(reply).to_contain_text("stop ·")
        record = fleet.record(reply.get_by_role("link", name="Record").get_attribute("href").split("/")[-3])
        records[record["gateway"]] = record["id"]
        return len(records) == 2

    eventually(chat)
    go(page, "Requests")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert [id in download.value.path().read_text() for id in records.values()] == [True, True]


def test_revoking_names_the_key(page):
    questions = []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    page.goto("/account/")
    row = page.get_by_role("row", name="meeting room")
    row.get_by_role("button", name="Revoke").click()
    assert f"{row.locator('code').inner_text()} The laptop in the meeting room upstairs?" in questions[0]


def test_during_a_reply_an_edit_a_deletion_and_an_unload_say_what_they_wait_for(page, fleet, tmp_path):
    page.add_init_script(HURRY)
    with slow_reply(page.context, fleet) as worker:
        copy = page.locator(".rs-copy", has_text=worker).first
        open_model(page, fleet, "change")
        page.get_by_label("Source").fill(str(shutil.copytree(fleet.models["scripted"], tmp_path / "new")))
        page.get_by_role("button", name="Save").click()
        expect(row_of(page, "scripted")).to_contain_text(f"It is served from {fleet.models['scripted']}")
        row_of(page, "scripted").get_by_role("button", name="Unload").click()
        expect(page.get_by_text("It is pinned, so it then loads again")).to_be_visible()
        expect(copy).to_contain_text("unloading")
        open_model(page, fleet, "delete")
        expect(page.get_by_text("It is answering 1 request.")).to_be_visible()
        open_model(page, fleet, "change")
        expect(copy).to_contain_text("unloading")
    expect(copy).to_contain_text("ready")


def test_refreshing_keeps_the_selection_and_the_focus(page, fleet):
    page.add_init_script(HURRY)
    page.goto(MODELS)
    button = row_of(page, LONG_MODEL).get_by_role("button", name="Load")
    button.focus()
    page.get_by_text("Also called gpt").evaluate("element => getSelection().selectAllChildren(element)")
    fleet.sql("UPDATE catalog_servedmodel SET pinned = true WHERE name = ?", LONG_MODEL)
    expect(row_of(page, LONG_MODEL)).to_contain_text("pinned")
    expect(button).to_be_focused()
    assert page.evaluate("getSelection().toString()") == "Also called gpt-4o"
    button.press("Enter")
    expect(page.get_by_text("lacks the model's folder")).to_be_visible()


def test_states_are_unknown_while_the_sign_in_or_the_server_is_gone(page, fleet):
    page.add_init_script(HURRY)
    page.goto("/")
    hosts, cookies = page.locator("#hosts"), page.context.cookies()
    page.context.clear_cookies(name="russet_session")
    expect(page.get_by_role("alert").first).to_contain_text("Your sign-in has lapsed")
    expect(hosts).to_contain_text("left")
    expect(hosts).not_to_contain_text("serving")

    page.context.add_cookies(cookies)
    fleet.gateways[0].kill()
    expect(hosts).to_contain_text("serving")
    expect(page.get_by_role("alert")).to_have_count(0)

    fleet.gateways[1].kill()
    expect(page.get_by_role("alert").first).to_contain_text("Russet is not answering")
    expect(hosts).not_to_contain_text("serving")
    assert set(hosts.locator(".rs-badge").all_inner_texts()) == {"unknown"}

"""An admin in Tokyo looks for requests on a service that runs in UTC."""

import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import new_profile, session_of, watched
from tests.dashboard.pages import FAILURES, KEYS, REQUESTS
from tests.support.asking import prose
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def site(site_in):
    return site_in("embedded")


@pytest.fixture(scope="module")
def page(browser, site):
    cookies = session_of(site.url, "admin", site.run("password", "admin").stdout.strip())
    with watched(new_profile(browser, cookies, timezone_id="Asia/Tokyo")) as page:
        page.goto(f"{site.url}/playground/")  # The first page tells the server the zone.
        yield page


def export(page):
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    return download.value.path().read_text().splitlines()[1:]


def test_the_message_that_a_client_saw_finds_its_refusal_or_its_record(page, site):
    refused = site.http.post("chat/completions", json=prose(model="never-added"))
    failed = site.http.post("messages", json=prose(messages=[{"role": "user", "content": "a " * 20_000}]))
    site.record(failed.headers["x-request-id"])
    eventually(lambda: site.sql("SELECT id FROM records_refusal WHERE model = 'never-added'"))
    for response in (refused, failed):
        message = response.json()["error"]["message"]
        page.goto(site.url + REQUESTS)
        page.get_by_label("Search").fill(message)
        page.keyboard.press("Enter")
        page.wait_for_url(re.compile(r"\?q="))
        page.locator(f'a[href*="{response.headers["x-request-id"][-24:]}"]').click()
        expect(page.locator(".rs-note")).to_contain_text(message)
        expect(page.locator(".rs-facts")).to_contain_text("JST")


def test_a_pasted_key_reaches_no_address(page, site):
    secret = site.new_key("paster", key_name="pasted")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    for address in (REQUESTS, KEYS):
        page.goto(site.url + address)
        page.locator("[name=q]").fill(f"Authorization: Bearer {secret}")
        page.keyboard.press("Enter")
        page.wait_for_url(re.compile(secret[:12]))
    expect(page.locator("#result_list tbody tr")).to_have_text([re.compile("pasted")])
    assert secret[12:] not in str(asked)


def test_the_filters_shown_are_those_applied_and_exported(page, site):
    request_id = site.record(site.http.post("chat/completions", json=prose()).json()["id"])["id"]
    page.context.clear_cookies(name="russet_zone")
    page.goto(site.url + REQUESTS)
    expect(page.get_by_text("Times are in")).to_contain_text("Asia/Tokyo")
    for status in ("completed", "failed"):
        page.get_by_label("Status").select_option(status)
        page.wait_for_url(f"**/?status={status}")
    page.go_back()
    expect(page.get_by_label("Status")).to_have_value("completed")

    page.get_by_label("Search").fill(request_id[-10:])
    (row,) = export(page)
    assert re.match(rf"{request_id},[^,]*\+09:00,", row)
    page.get_by_label("From").fill(row.split(",")[1][:10])
    page.get_by_role("button", name="Apply").click()
    page.wait_for_url(re.compile("from="))
    page.locator("#result_list tbody a").click()
    page.locator("a.rs-crumb").click()
    expect(page.get_by_label("Status")).to_have_value("completed")
    assert export(page) == [row]


def test_a_failure_in_a_long_call_is_shown_and_has_a_case_only_if_that_reproduces_it(page, site, checkpoints):
    call = '<tool_call>\n{"name": "write", "arguments": {"text": "%s",}}\n</tool_call>'
    words = "東京" * 16 + " "
    cases = [
        {"id": "fits", "output": words * 60 + call % (words * 130) + words * 90},
        {"id": "longer", "output": call % (words * 230)},
    ]
    site.run("models", "add", "long-calls", str(checkpoints.scripted("long-calls", "hermes", cases)))
    tools = [{"type": "function", "function": {"name": "write", "parameters": {"type": "object"}}}]
    for script, reproduces in (("fits", True), ("longer", False)):
        messages = [{"role": "user", "content": f"script:{script}"}]
        reply = site.client().chat.completions.create(model="long-calls", messages=messages, tools=tools)
        site.record(reply.id)
        (failure,) = site.sql("SELECT id FROM records_parserfailure WHERE request_id = ?", reply.id)
        page.goto(f"{site.url}{FAILURES}{failure['id']}/change/")
        expect(page.locator(".rs-facts")).to_contain_text(re.compile(r"Tool\s*write"))
        expect(page.locator("#output mark")).to_be_in_viewport()
        expect(page.get_by_role("link", name="Download")).to_have_count(int(reproduces))
        expect(page.get_by_text("cannot reproduce")).to_have_count(int(not reproduces))
        case = page.request.get(f"{site.url}{FAILURES}{failure['id']}/case/").json()
        assert ("repaired" in case["failures"]) == ("cannot reproduce" not in case["why"]) == reproduces

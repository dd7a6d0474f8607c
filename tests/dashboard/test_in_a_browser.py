"""Chromium against a real `russet serve`."""

import functools
import http.server
import json
import re
import subprocess
import sys
import threading

import pytest
from playwright.sync_api import expect

from tests.conformance import load, scripted
from tests.dashboard.browser import CASES, HURRY, SCRIPT, go, say
from tests.support.asking import bearer
from tests.support.deployment import environment
from tests.support.waiting import eventually


def record_id(reply):
    return reply.get_by_role("link", name="record").get_attribute("href").split("/")[-3]


def test_an_admin_makes_a_key_that_works(page, server):
    page.goto("/account/")
    page.get_by_label("Name").fill("walk")
    page.get_by_role("button", name="Create key").click()
    secret = page.locator("#secret").inner_text()
    assert [model.id for model in server.client(secret).models.list()] == ["scripted"]

    page.wait_for_load_state()
    page.reload()
    expect(page.get_by_role("row", name="walk")).to_have_count(1)
    assert secret not in page.content()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("row", name="walk").get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("row", name="walk")).to_contain_text("revoked")


def test_an_admin_chats_stops_and_finds_the_request(page, server):
    page.goto("/playground/")
    whole = re.compile(r"The ferry leaves at nine\.\s*stop")
    expect(say(page, "script:short")).to_contain_text(whole, use_inner_text=True)
    reply = say(page, "script:long")
    expect(reply).to_contain_text("Once")
    page.get_by_role("button", name="Stop").click()
    expect(reply.locator("footer")).to_contain_text("stopped")
    request_id = record_id(reply)
    server.record(request_id)

    go(page, "Requests")
    page.get_by_label("Status").select_option("cancelled")
    page.wait_for_url("**/?status=cancelled")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert request_id in download.value.path().read_text()
    page.locator(f'#result_list a[href*="{request_id}"]').click()
    expect(page.locator(".rs-milestones")).to_contain_text(re.compile("First token.*Cancelled", re.S))

    go(page, "Overview")
    expect(page.locator(".rs-tiles")).to_contain_text(re.compile(r"[1-9] cancelled"))
    page.wait_for_function("Object.keys(Chart.instances).length === 2")


def test_the_playground_shows_reasoning_and_answers_a_call(page):
    page.goto("/playground/")
    page.get_by_role("button", name="Use an example").click()
    reply = say(page, "script:call")
    expect(reply.locator(".rs-reasoning")).to_contain_text("Ask the tool.")
    expect(reply.locator(".rs-call")).to_contain_text(re.compile(r'get_weather\s*\{"city": "Oslo"\}'))
    reply.get_by_label("Tool result").fill("script:short")
    expect(say(page, "")).to_contain_text("The ferry leaves at nine.")


def test_the_playground_shows_an_error_and_carries_on(page):
    page.goto("/playground/")
    page.get_by_label("Tools").fill('[{"type": "function"}]')
    expect(say(page, "script:short").get_by_role("alert")).to_contain_text("tools")
    page.get_by_label("Tools").fill("")
    say(page, "")
    expect(page.locator(".rs-assistant")).to_contain_text("The ferry leaves at nine.")


def test_a_parser_failure_is_shown_as_text_and_downloads_as_a_case_that_runs(page, server, tmp_path):
    page.add_init_script(HURRY)
    page.goto("/playground/")
    page.get_by_role("button", name="Use an example").click()
    reply = say(page, "script:slip")
    server.record(record_id(reply))
    expect(reply).to_contain_text(f"Look: {SCRIPT}")
    assert page.evaluate("window.ran") is None

    go(page, "Parser failures")
    page.locator("#result_list tbody a").first.click()
    expect(page.locator("#output")).to_have_text(CASES[2]["output"])
    expect(page.locator("#output mark")).to_be_visible()
    expect(page.locator("#delivered")).to_contain_text(json.dumps({"city": SCRIPT}))
    assert page.evaluate("window.ran") is None

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    download.value.save_as(tmp_path / "cases" / download.value.suggested_filename)
    ((family, cases),) = scripted.read_cases([tmp_path / "cases"]).items()
    scripted.build(family, cases, tmp_path / "ck" / family)

    go(page, "Models")
    page.get_by_role("link", name="Add model").click()
    page.get_by_label("Source").fill(str(tmp_path / "ck" / "hermes"))
    page.get_by_role("button", name="Save").click()
    row = page.get_by_role("row", name=str(tmp_path))
    expect(row).to_contain_text("hermes tool format")
    arguments = [tmp_path / "ck", "--cases", tmp_path / "cases", "--url", f"{server.url}/v1"]
    scores = subprocess.check_output(
        [sys.executable, "-m", "tests.conformance.check", *arguments],
        env=environment() | {"OPENAI_API_KEY": server.key},
    )
    assert scores.startswith(b"right 1/1, wire 1/1")
    row.get_by_role("button", name="Unload").click()
    expect(row).to_contain_text("not loaded")


def test_an_invited_member_sets_a_password_and_chats(page, strangers_page):
    page.goto("/")
    go(page, "Users")
    page.get_by_role("link", name="Add user").click()
    page.get_by_label("Username").fill("newcomer")
    page.get_by_role("button", name="Save").click()

    theirs = strangers_page
    theirs.goto(page.locator("#secret").inner_text())
    for box in theirs.get_by_label("New password").all():
        box.fill("a long enough password")
    theirs.get_by_role("button", name="Set password").click()
    go(theirs, "Playground")
    theirs.get_by_label("Model").select_option("scripted")
    expect(say(theirs, "script:short")).to_contain_text("The ferry leaves at nine.")


@pytest.fixture
def web_app(strangers_page, server, tmp_path):
    """A page on another origin, with `russet`, a client whose tokens come from `mintToken`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as app:
        threading.Thread(target=app.serve_forever, daemon=True).start()
        page = strangers_page
        page.goto(f"http://127.0.0.1:{app.server_port}/")
        page.evaluate(
            """async (url) => {
              const { Russet } = await import(`${url}/static/dashboard/russet.js`);
              const russet = new Russet({ url, token: () => mintToken() });
              window.ask = async (cue, model = "scripted") => {
                const messages = [{ role: "user", content: cue }];
                let text = "";
                for await (const chunk of russet.chat({ model, messages })) {
                  text += chunk.choices[0]?.delta.content ?? "";
                  if (text.length > 40) break;
                }
                return text;
              };
            }""",
            server.url,
        )
        yield page
        app.shutdown()


def mint(server, key):
    return server.http.post("tokens", json={"subject": "visitor"}, headers=bearer(key)).json()["token"]


def test_a_web_app_streams_side_by_side_on_one_socket(web_app, server):
    sockets = []
    web_app.on("websocket", lambda socket: sockets.append(socket.url))
    web_app.expose_function("mintToken", lambda: mint(server, server.key))
    long, short, refusal = web_app.evaluate(
        "Promise.all([ask('script:long'), ask('script:short'), ask('Hi', 'absent').catch((e) => e.code)])"
    )
    assert load.TEXT.startswith(long)
    assert (short, refusal) == ("The ferry leaves at nine.", "model_not_found")
    assert sockets == [f"{server.gateway.socket_url}/v1/chat/completions"]
    query = "SELECT 1 FROM records_request WHERE subject = 'visitor' AND status = 'cancelled'"
    assert eventually(lambda: server.sql(query))


def test_a_web_app_gets_a_new_token_when_its_own_lapses(web_app, server):
    doomed = server.new_key("tester")
    tokens = [mint(server, server.key), mint(server, doomed)]
    web_app.expose_function("mintToken", tokens.pop)
    assert web_app.evaluate("ask('script:short')") == "The ferry leaves at nine."
    server.sql("UPDATE accounts_apikey SET revoked_at = created_at WHERE prefix = ?", doomed[:12])
    assert web_app.evaluate("ask('script:short')") == "The ferry leaves at nine."
    assert tokens == []


def test_a_web_app_with_a_bad_token_gets_an_error(web_app):
    web_app.expose_function("mintToken", lambda: "rst_forged")
    assert web_app.evaluate("ask('script:short').catch((error) => error.code)") == "connection_lost"


def test_a_request_that_the_server_cannot_read_fails_alone(web_app, server):
    web_app.expose_function("mintToken", lambda: mint(server, server.key))
    answers = web_app.evaluate(
        """() => {
          const deep = JSON.parse("[".repeat(200) + "]".repeat(200));
          const cues = ["script:short", "x".repeat(2 ** 20), deep, "script:short"];
          return Promise.all(cues.map((cue) => ask(cue).catch((error) => error.code)));
        }"""
    )
    reply = "The ferry leaves at nine."
    assert answers == [reply, "request_too_large", "invalid_request", reply]


def test_a_token_that_is_missing_or_never_comes_costs_one_request(web_app, server):
    outcomes = web_app.evaluate(
        """async ([url, good]) => {
          const { Russet } = await import(`${url}/static/dashboard/russet.js`);
          const never = new Promise(() => {});
          const attempt = async (russet, signal) => {
            const request = { model: "scripted", messages: [{ role: "user", content: "script:short" }] };
            try {
              const chunks = await Array.fromAsync(russet.chat(request, { signal }));
              return chunks.length ? "answered" : "aborted";
            } catch (error) {
              return error.code;
            }
          };
          const tokens = [never, undefined, { token: good }, good];
          const patient = new Russet({ url, token: () => tokens.shift(), connectTimeout: 600_000 });
          return [
            await attempt(new Russet({ url, token: () => never, connectTimeout: 50 })),
            await attempt(patient, AbortSignal.timeout(50)),
            await attempt(patient),
            await attempt(patient),
            await attempt(patient),
          ];
        }""",
        [server.url, mint(server, server.key)],
    )
    assert outcomes == ["token_unavailable", "aborted", "token_unavailable", "token_unavailable", "answered"]

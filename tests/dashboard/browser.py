"""Chromium, under Playwright."""

from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
from playwright.sync_api import expect, sync_playwright

from tests.conformance import load
from tests.dashboard.pages import LOGIN
from tests.support.deployment import LOOPBACK
from tests.support.services import require_program

SCRIPT = "<script>window.ran = true</script>"
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "%s"%s}}\n</tool_call>'
MARKDOWN = f"""# Plan

1. **Read** the [manual](https://example.com/manual)
2. Run `make`

```python
if a < b:
    print("<b>")
```

| Tide | Time |
| --- | ---: |
| High | 9:00 |

![chart](http://pictures.invalid/a.png) [bait](javascript:window.ran=true)
<img src="http://pictures.invalid/b.png" onerror="window.ran = true"> <pre>{SCRIPT}"""
CASES = [
    {"id": "short", "output": "The ferry leaves at nine."},
    {"id": "call", "output": "<think>\nAsk the tool.\n</think>\n" + CALL % ("Oslo", "")},
    {"id": "slip", "output": f"Look: {SCRIPT}\n" + CALL % (SCRIPT, ",")},
    {"id": "long", "output": " ".join([load.TEXT] * 3)},
    {"id": "markdown", "output": MARKDOWN},
    {"id": "calls", "output": CALL % ("Oslo", "") + "\n" + CALL % ("Bergen", "")},
]
LAPTOP, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 844}
PATIENCE_MS = 90_000
MAC_FOLDER = "/Applications/Google Chrome.app/Contents/MacOS"
# Chromium's own address bar is drawn by pages too, which cost more for each tab than Russet's do.
UNUSED_FEATURES = (
    *("InitialWebUI", "PreloadTopChromeWebUI", "WebUIOmniboxPopup", "WebUIOmniboxAimPopup"),
    *("WebUIReloadButton", "SpareRendererForSitePerProcess", "RenderDocument"),
    # This list takes the place of Playwright's, of which these matter here.
    *("PaintHolding", "HttpsUpgrades", "AvoidUnnecessaryBeforeUnloadCheckSync", "MediaRouter"),
)
ARGUMENTS = [
    *("--disable-gpu", "--disable-quic", f"--disable-features={','.join(UNUSED_FEATURES)}"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # So nothing can leave this machine.
]
# For a test that waits for a page's live parts, which are otherwise fetched every two seconds.
HURRY = """{
  const later = setTimeout;
  window.setTimeout = (task, ms, ...rest) => later(task, ms === 2000 ? 400 : ms, ...rest);
}"""


@contextmanager
def chromium():
    program = require_program(
        "chromium", "chromium-browser", "google-chrome", "Google Chrome", folders=[MAC_FOLDER]
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=ARGUMENTS)
        yield browser
        browser.close()


def sign_in(page, url, username, password):
    page.goto(url)
    page.get_by_label("Username").fill(username)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(lambda address: "/login/" not in address)


def session_of(url, username, password):
    """The cookies of a sign-in, which any number of profiles may start from."""
    with httpx.Client(base_url=url, timeout=60, **LOOPBACK) as client:
        client.get(LOGIN)
        token = client.cookies["russet_csrf"]
        client.post(LOGIN, data={"username": username, "password": password, "csrfmiddlewaretoken": token})
        return [
            {"name": x, "value": client.cookies[x], "url": url} for x in ("russet_session", "russet_csrf")
        ]


@contextmanager
def watched(context):
    """A page that fails the test on a script error, a missing file or a request to another host."""
    errors, requests, responses = [], [], []
    page = context.new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.on("response", lambda response: responses.append((response.status, response.url)))
    yield page
    page.close()
    assert errors == []
    assert {urlsplit(url).hostname for url in requests if not url.startswith("data:")} == {"127.0.0.1"}
    assert [url for status, url in responses if status >= 400 and "/static/" in url] == []


def new_profile(browser, cookies=(), timezone_id="UTC", **options):
    profile = browser.new_context(
        viewport=LAPTOP, reduced_motion="reduce", timezone_id=timezone_id, **options
    )
    profile.add_cookies(list(cookies))
    return profile


def go(page, section):
    page.locator("#nav-sidebar").get_by_role("link", name=section).click()
    expect(page.get_by_role("heading", level=1).last).to_contain_text(section)
    page.wait_for_load_state()


def say(page, text):
    """Sends a message in the playground, and returns the reply's element."""
    replies = page.locator(".rs-assistant")
    count = replies.count()
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()
    return replies.nth(count)

"""The pages without a mouse."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import PHONE, sign_in
from tests.dashboard.pages import KEYS, MODELS, REQUESTS, USERS

# Whether the bar with Save lies over the focused control, and whether the focus has reached that bar.
COVER = """() => {
  const control = document.activeElement;
  const { bottom } = control.getBoundingClientRect();
  const bar = document.querySelector("#submit-row");
  const isCovered = !bar.contains(control) && bottom > bar.getBoundingClientRect().top;
  return { covered: isCovered && control.outerHTML, isLast: bar.contains(control) };
}"""
IS_ON_TOP = """() => {
  const { x, y, width, height } = document.activeElement.getBoundingClientRect();
  return document.activeElement.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""


def tab_to(page, target):
    """Also checks that the focus shows there."""
    expect(target).to_be_attached()
    page.wait_for_load_state()
    element = target.element_handle()  # Found once, since a search by role is slow.
    for _ in range(80):
        page.keyboard.press("Tab")
        if element.evaluate("element => element === document.activeElement"):
            outline = "element => getComputedStyle(element.closest('.rs-tool') ?? element).outlineStyle"
            assert target.evaluate(outline) == "solid"
            return
    raise AssertionError(f"Tab does not reach {target}")


def press(page, target, key="Enter"):
    tab_to(page, target)
    page.keyboard.press(key)


def test_on_a_phone_the_sidebar_and_the_user_menu_lead_to_signing_out(strangers_page, server):
    page = strangers_page
    page.set_viewport_size(PHONE)
    sign_in(page, server.url, "admin", server.password)
    opener = page.get_by_role("button", name="Sidebar", exact=True)
    press(page, opener)
    expect(page.get_by_role("button", name="Close the sidebar")).to_be_focused()
    page.keyboard.press("Escape")
    expect(opener).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Close the sidebar")).to_be_focused()
    press(page, page.get_by_role("button", name="Theme, password"))
    press(page, page.get_by_role("button", name="Dark"))
    expect(page.locator("html")).to_contain_class("dark")
    press(page, page.get_by_role("button", name="Sign out"))
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.goto(f"{server.url}/docs/")
    expect(page.locator("html")).to_contain_class("dark-mode")


def test_a_collapsed_sidebar_opens_again(page):
    page.goto("/")
    press(page, page.get_by_role("button", name="Sidebar", exact=True))
    expect(page.locator("#nav-sidebar")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(page.locator("#nav-sidebar")).to_be_visible()


def test_a_switch_shows_the_focus_and_aliases_are_removed(page, server):
    (model,) = server.sql("SELECT id FROM catalog_servedmodel WHERE name = 'scripted'")
    server.sql("INSERT INTO catalog_alias (name, model_id) VALUES ('spare', ?)", model["id"])
    page.goto(f"{server.url}{MODELS}{model['id']}/change/")
    tab_to(page, page.get_by_label("Pinned"))
    press(page, page.get_by_label("Remove spare"), "Space")
    press(page, page.get_by_role("link", name="Add another Alias"))
    expect(page.locator("#id_aliases-1-name")).to_be_focused()
    page.get_by_role("button", name="Remove this row").press("Enter")
    expect(page.get_by_role("button", name="Remove this row")).to_have_count(0)
    press(page, page.get_by_role("button", name="Save"))
    expect(page.get_by_text("was changed successfully")).to_be_visible()
    assert not server.sql("SELECT 1 FROM catalog_alias WHERE name = 'spare'")


def test_a_filter_waits_for_enter_and_keeps_the_focus(page, server):
    page.goto(f"{server.url}{REQUESTS}")
    status, opened = page.get_by_label("Status"), []
    page.on("request", lambda request: request.is_navigation_request() and opened.append(request.url))
    third = status.locator("option").nth(2).get_attribute("value")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        status.press(key)
    page.wait_for_url(f"**/?status={third}")
    expect(status).to_be_focused()
    assert opened == [page.url]


@pytest.mark.parametrize("section", [USERS, KEYS, MODELS])
def test_a_form_starts_at_its_first_field_and_save_covers_none(page, server, section):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(f"{server.url}{section}add/")
    expect(page.locator("#content-main :is(input, select):visible").first).to_be_focused()
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    while not (focus := page.evaluate(COVER))["isLast"]:
        assert not focus["covered"]
        page.keyboard.press("Tab")


def test_the_bar_of_pages_covers_no_row_of_a_list(page, server):
    for number in range(20):
        server.new_key(f"listed-{number}")
    page.goto(f"{USERS}?q=listed")
    page.locator("#result_list tbody a").first.focus()
    for _ in range(19):
        page.keyboard.press("Tab")
        assert page.evaluate(IS_ON_TOP)


def test_sign_in_starts_at_the_name_and_after_a_mistake_at_the_password(strangers_page, server):
    page = strangers_page
    page.goto(server.url)
    expect(page.get_by_label("Username")).to_be_focused()
    for key in ("x", "Tab", "y", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("Wrong username or password")).to_be_visible()
    expect(page.get_by_label("Password")).to_be_focused()


def test_the_focus_stays_with_a_worker_that_is_drained_and_resumed(page):
    page.goto("/")
    page.on("dialog", lambda dialog: dialog.accept())
    name = page.locator(".rs-host h2").inner_text()
    drain, resume = (page.get_by_role("button", name=f"{verb} {name}") for verb in ("Drain", "Resume"))
    drain.press("Enter")
    expect(resume).to_be_focused()
    page.keyboard.press("Enter")
    expect(drain).to_be_focused()
    expect(drain).to_be_in_viewport()
    drain.evaluate("button => button.remove()")  # As when a live part is refreshed.
    expect(page.locator(".rs-host")).to_be_focused()

"""Forms that are pressed twice, or left open while things change."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.browser import sign_in
from tests.dashboard.pages import KEYS, MODELS, USERS


def open_edit_form(page, server, section, table, where):
    (row,) = server.sql(f"SELECT id FROM {table} WHERE {where}")
    page.goto(f"{server.url}{section}{row['id']}/change/")


def save(page):
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("was changed successfully")).to_be_visible()


@pytest.mark.parametrize("how", ["click", "enter"])
def test_pressing_twice_makes_one_key_and_shows_it(page, server, how):
    page.goto("/account/")
    page.get_by_label("Name").fill(f"twice by {how}")
    if how == "click":
        page.get_by_role("button", name="Create key").dblclick(delay=40)
    else:
        # Once the first is on its way, since a browser itself merges two that come in one task.
        page.get_by_label("Name").evaluate(
            "({ form }) => { form.requestSubmit(); setTimeout(() => form.requestSubmit(), 5) }"
        )
    secret = page.locator("#secret").inner_text()
    assert server.sql("SELECT prefix FROM accounts_apikey WHERE name = ?", f"twice by {how}") == [
        {"prefix": secret[:12]}
    ]


def test_a_new_keys_setup_follows_the_chosen_model(page):
    page.goto("/account/")
    page.get_by_label("Name").fill("for an agent")
    page.get_by_role("button", name="Create key").click()
    choice = page.get_by_label("Model")
    model = choice.locator("option").last.inner_text()
    choice.select_option(label=model)
    page.locator("summary:visible", has_text="Claude Code").click()
    expect(page.locator("#setups pre:visible")).to_contain_text(f"claude --model {model}")


def test_a_double_click_shows_an_invitation_that_works_in_a_signed_in_browser(strangers_page, server):
    page = strangers_page
    sign_in(page, f"{server.url}{USERS}add/", "admin", server.password)
    page.get_by_label("Username").fill("doubled")
    page.get_by_role("button", name="Save").dblclick(delay=40)
    page.goto(page.locator("#secret").inner_text())
    for field in page.locator("[type=password]").all():
        field.fill("seven russets in a row")
    page.get_by_role("button", name="Set password").dblclick(delay=40)
    expect(page.get_by_text("You have no keys yet.")).to_be_visible()


def test_a_double_click_sends_a_message_and_does_not_stop_it(page):
    page.goto("/playground/")
    page.get_by_label("Message").fill("script:short")
    page.get_by_role("button", name="Send").dblclick()
    expect(page.locator(".rs-assistant footer")).to_contain_text("stop ·")


def test_a_form_that_was_left_open_changes_only_what_was_edited(page, server):
    server.new_key("left-open", user_token_budget=5)
    open_edit_form(page, server, USERS, "accounts_user", "username = 'left-open'")
    meanwhile = """is_active = false, token_budget = 7, allowed_models = '["scripted"]'"""
    server.sql(f"UPDATE accounts_user SET {meanwhile} WHERE username = 'left-open'")
    page.get_by_label("Username").fill("ADMIN")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("There is a user admin already")).to_be_visible()
    page.get_by_label("Username").fill("renamed")
    save(page)
    (row,) = server.sql("SELECT * FROM accounts_user WHERE username = 'renamed'")
    assert (row["is_active"], row["token_budget"], row["allowed_models"]) == (False, 7, '["scripted"]')


def test_an_expired_key_can_be_renamed_and_then_given_a_day(page, server):
    server.new_key(key_name="lapsed", key_expires_at="2020-01-01 10:00:00.123456")
    open_edit_form(page, server, KEYS, "accounts_apikey", "name = 'lapsed'")
    page.get_by_label("Name").fill("revived")
    save(page)
    open_edit_form(page, server, KEYS, "accounts_apikey", "name = 'revived'")
    page.get_by_placeholder("Date").fill("25 March 2091")
    page.get_by_placeholder("Time").fill("")
    save(page)
    expect(page.get_by_role("row", name="revived")).to_contain_text("25 Mar 2091, 23:59")


def test_an_alias_that_is_the_new_models_name_is_refused(page, server):
    page.goto(f"{server.url}{MODELS}add/")
    page.get_by_label("Source").fill(str(server.models["scripted"]))
    page.locator("#id_name").fill("twin")
    page.get_by_text("Add another Alias").click()
    page.locator("#id_aliases-0-name").fill("twin")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("A model has this name")).to_be_visible()


def test_a_button_that_outlives_its_sign_in_leads_back_to_its_page(strangers_page, server):
    page = strangers_page
    page.on("dialog", lambda dialog: dialog.accept())
    sign_in(page, f"{server.url}/account/", "admin", server.password)
    revoke = page.get_by_role("row", name="first key").get_by_role("button", name="Revoke")

    page.context.clear_cookies(name="russet_session")
    revoke.click()
    page.wait_for_url("**/login/**")
    sign_in(page, page.url, "admin", server.password)
    expect(page.get_by_text("so nothing was changed")).to_be_visible()

    page.context.clear_cookies(name="russet_csrf")
    revoke.click()
    expect(page.get_by_role("heading", name="This form has expired")).to_be_visible()
    page.get_by_role("link", name="Open the page again").click()
    expect(page.get_by_role("row", name="first key")).to_contain_text("active")

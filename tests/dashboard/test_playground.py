"""The playground in Chromium: what it draws, and what it sends."""

import base64
import io
import json

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.dashboard.browser import MARKDOWN, SCRIPT, say
from tests.support.asking import bearer

FERRY = "The ferry leaves at nine."


@pytest.fixture
def sent(page, server):
    """Opens the playground, and collects the messages of each request."""
    histories = []

    def note(text):
        if request := json.loads(text).get("request"):
            histories.append(request["messages"])

    page.on("websocket", lambda socket: socket.on("framesent", note))
    page.goto(f"{server.url}/playground/?model=scripted")
    return histories


def contents(messages):
    return [message["content"] for message in messages]


def ended(reply):
    expect(reply.get_by_role("button", name="Retry")).to_be_visible()
    return reply


def test_markdown_is_drawn_and_can_neither_run_nor_fetch(page, sent):
    reply = ended(say(page, "script:markdown"))
    expect(reply.get_by_role("heading")).to_have_text("Plan")
    expect(reply.locator("ol strong")).to_have_text("Read")
    expect(reply.get_by_role("cell", name="9:00")).to_have_attribute("align", "right")
    expect(reply).to_contain_text(f"<pre>{SCRIPT}")
    expect(reply.locator("img, script")).to_have_count(0)
    links = reply.locator(".rs-content [href]").evaluate_all("links => links.map((link) => link.href)")
    assert links == ["https://example.com/manual", *(f"http://pictures.invalid/{x}.png" for x in "ab")]
    assert page.evaluate("window.ran") is None

    reply.get_by_role("button", name="Copy", exact=True).click()
    page.get_by_label("Message").press("ControlOrMeta+v")
    assert page.get_by_label("Message").input_value().rstrip("\n") == 'if a < b:\n    print("<b>")'


def test_markdown_in_pieces_ends_as_it_would_whole_and_any_depth_is_shown(page, sent):
    whole, pieces, deep = page.evaluate(
        """async (text) => {
          const { Markdown } = await import("/static/dashboard/playground/markdown.js");
          const drawn = (...texts) => {
            const box = document.createElement("div");
            const markdown = new Markdown(box);
            for (const each of texts) markdown.draw(each);
            return box;
          };
          const beginnings = [...text].map((_, index) => text.slice(0, index + 1));
          const deep = drawn(">".repeat(2e4) + "end");
          return [drawn(text).innerHTML, drawn(...beginnings).innerHTML, deep.textContent];
        }""",
        "See [it][1].\n\nTitle\n===\n- [x] a\n\n- b\n```\nc\n```\n\n[1]: https://example.com",
    )
    assert pieces == whole
    assert 'href="https://example.com"' in whole
    assert "end" in deep


def test_a_refused_message_does_not_fail_the_next(page, sent):
    page.get_by_label("Message").evaluate("box => box.value = 'x'.repeat(2 ** 20)")
    page.get_by_label("Message").press("Enter")
    expect(page.get_by_role("alert")).to_be_visible()
    expect(say(page, "script:short")).to_contain_text(FERRY)
    assert contents(sent[-1]) == ["script:short"]
    expect(page.get_by_text("it is left out").first).to_be_visible()


def test_messages_are_edited_retried_and_removed(page, sent):
    first, second = page.locator(".rs-user").nth(0), page.locator(".rs-user").nth(1)
    ended(say(page, "One script:short"))
    ended(say(page, "Two script:short")).get_by_role("button", name="Retry").click()
    ended(page.locator(".rs-assistant").nth(1))
    assert sent[2] == sent[1]

    second.get_by_role("button", name="Edit").click()
    page.keyboard.type(" again")
    page.keyboard.press("Enter")
    expect(second.locator(".rs-said")).to_contain_text("again")
    ended(page.locator(".rs-assistant").nth(1))
    assert contents(sent[3]) == ["One script:short", FERRY, "Two script:short again"]

    first.get_by_role("button", name="Remove").click()
    ended(say(page, "Three script:short"))
    assert contents(sent[4]) == ["Two script:short again", FERRY, "Three script:short"]


def test_enter_goes_from_result_to_result_and_lines_are_kept(page, sent):
    page.get_by_role("button", name="Use an example").click()
    results = ended(say(page, "script:calls")).get_by_label("Tool result")
    expect(results.first).to_be_focused()
    results.first.fill("rain\nwind")
    page.get_by_role("button", name="Send").click()
    expect(results.last).to_be_focused()
    results.first.press("Enter")
    page.keyboard.type("script:short")
    page.keyboard.press("Enter")
    expect(page.locator(".rs-assistant").nth(1)).to_contain_text(FERRY)
    assert (len(sent), contents(sent[1][2:])) == (2, ["rain\nwind", "script:short"])


def test_enter_in_a_setting_sends_nothing_and_the_focus_stays_in_the_message(page, sent):
    message = page.get_by_label("Message")
    message.fill("draft")
    page.get_by_label("Temperature").press("Enter")
    expect(say(page, "script:long")).to_contain_text("Once")
    assert [contents(messages) for messages in sent] == [["script:long"]]
    expect(message).to_be_focused()
    page.get_by_role("button", name="Stop").press("Enter")
    expect(message).to_be_focused()
    expect(page.get_by_role("button", name="Send")).to_be_visible()


def test_a_pasted_picture_is_sent_as_a_part(page, sent):
    file = io.BytesIO()
    Image.new("RGB", (40, 30), "red").save(file, "PNG")
    page.get_by_label("Message").evaluate(
        """(box, bytes) => {
          const clipboardData = new DataTransfer();
          clipboardData.items.add(new File(["words"], "notes.png", { type: "image/png" }));
          clipboardData.items.add(new File([new Uint8Array(bytes)], "red.png", { type: "image/png" }));
          box.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
        }""",
        list(file.getvalue()),
    )
    expect(page.get_by_text("notes.png is not a PNG")).to_be_visible()
    ended(say(page, "script:short"))
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "script:short"}]
    assert contents(sent[0]) == [parts]
    expect(page.locator(".rs-user img")).to_have_js_property("naturalWidth", 40)
    expect(page.locator("#composer img")).to_have_count(0)


def test_a_chosen_picture_is_attached_without_a_script_error(page, sent, tmp_path):
    Image.new("RGB", (40, 30), "red").save(tmp_path / "red.png")
    page.locator("#composer [type=file]").set_input_files(tmp_path / "red.png")
    expect(page.locator("#composer img")).to_have_js_property("naturalWidth", 40)


def test_an_edit_waits_until_the_tools_are_json(page, sent):
    ended(say(page, "One script:short"))
    tools = page.get_by_label("Tools")
    tools.fill("[{")
    page.get_by_role("button", name="Edit turn 1").click()
    page.keyboard.type(" again")
    page.keyboard.press("Enter")
    expect(tools).to_be_focused()
    expect(page.locator(".rs-said")).to_have_text("One script:short")
    tools.fill("")
    page.get_by_role("button", name="Ask again").click()
    expect(page.locator(".rs-said")).to_contain_text("again")
    ended(page.locator(".rs-assistant"))
    assert [contents(messages) for messages in sent] == [["One script:short"], ["One script:short again"]]


@pytest.mark.parametrize("how", ["enter", "send"])
def test_a_tools_result_may_be_empty(page, sent, how):
    page.get_by_role("button", name="Use an example").click()
    page.get_by_label("Max tokens").fill("200")
    result = ended(say(page, "script:call")).get_by_label("Tool result")
    (result if how == "enter" else page.get_by_role("button", name="Send")).press("Enter")
    ended(page.locator(".rs-assistant").nth(1))
    assert (sent[1][-1]["role"], sent[1][-1]["content"]) == ("tool", "")


def test_a_reply_is_copied_and_shown_as_it_was_written(page, sent):
    reply = ended(say(page, "script:markdown"))
    reply.get_by_role("button", name="Copy turn 2").click()
    page.get_by_label("Message").press("ControlOrMeta+v")
    expect(page.get_by_label("Message")).to_have_value(MARKDOWN)
    reply.get_by_role("button", name="Raw").click()
    assert reply.locator(".rs-raw").inner_text() == MARKDOWN
    expect(reply.get_by_role("heading")).to_have_count(0)
    reply.get_by_role("button", name="Raw").click()
    expect(reply.get_by_role("heading")).to_have_text("Plan")


def test_a_reload_keeps_the_model_and_the_settings_and_vision_is_marked(page, server):
    admin = bearer(server.new_key(user_is_superuser=True, key_admin=True))
    viewer = {"name": "viewer", "source": str(server.models["scripted"])}
    server.http.post("admin/models", json=viewer, headers=admin).raise_for_status()
    try:
        server.sql("UPDATE catalog_servedmodel SET kind = 'vision' WHERE name = 'viewer'")
        page.goto(f"{server.url}/playground/")
        page.get_by_label("System prompt").fill("Be brief.")
        page.get_by_label("Model").select_option(label="viewer (vision)")
        page.reload()
        expect(page.get_by_label("Model")).to_have_value("viewer")
        expect(page.get_by_label("System prompt")).to_have_value("Be brief.")
        expect(page.get_by_label("Message")).to_be_focused()
    finally:
        server.http.delete("admin/models/viewer", headers=admin).raise_for_status()

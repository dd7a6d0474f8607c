"""What a PDF becomes in a prompt, and how often it is read."""

import datetime

import pytest

from inference.documents import BadDocument
from inference.jobs import Chat, Document, Job, Message, ModelSpec, Picture, Sampling
from inference.pictures import parts_of, with_parts
from inference.problems import JobError
from inference.runner.prompts import pdfs
from inference.runner.sandbox.pdf import read_pdf
from tests.media.pdfs import CHART, LOCK, SCAN, pdf, text

REPORT = pdf(text("Sales rose."), text("By month:") + " " + CHART, SCAN, "")


def chat_with(data, *later):
    return Chat((with_parts(Message("user"), [Document("here", "a.pdf", data), "Sum it up."]), *later))


def prepare(reader, chat, scope="ada", limit=32_768):
    def counted(chat, notes):
        if (tokens := sum(len(each.content) for each in chat.messages) // 4) >= limit:
            raise JobError.context_overflow(tokens, limit)
        return chat.messages[0], notes

    spec, date = ModelSpec("m", "m"), datetime.date(2026, 1, 1)
    job = Job(id="j", owner="o", cache_scope=scope, model=spec, input=chat, sampling=Sampling(0), date=date)
    return reader.prepare(job, chat, limit, counted)


def test_parts_keep_their_order():
    parts = [Document("a"), Picture("b"), Document("c"), "text", Picture("d"), Picture("e"), Document("f")]
    kept = parts_of(with_parts(Message("user"), parts))
    assert [getattr(part, "param", part) for part in kept] == ["a", "b", "c", "text", "d", "e", "f"]


def test_a_text_model_gets_each_pages_text_and_hears_of_a_scanned_page():
    message, notes = prepare(pdfs.Pdfs(sees=False), chat_with(REPORT))
    assert message.content.splitlines() == [
        "[Start of the file 'a.pdf', a PDF]",
        *("[Page 1 of 4]", "Sales rose.", "[Page 2 of 4]", "By month:"),
        *("[Page 3 of 4 is a picture, which you cannot see]", "[Page 4 of 4]"),
        *("[End of the file 'a.pdf']", "Sum it up."),
    ]
    assert not message.pictures
    assert "scans were not shown" in notes[0]


def test_a_vision_model_also_sees_the_chart_and_the_scan():
    message, notes = prepare(pdfs.Pdfs(sees=True), chat_with(REPORT))
    shown = "".join(part if isinstance(part, str) else "<picture>" for part in parts_of(message))
    assert "Sales rose.\n[Page 2 of 4]\nBy month:<picture>[Page 3 of 4]<picture>[Page 4 of 4]\n" in shown
    assert not notes


def test_what_was_typed_onto_a_page_is_read():
    assert "Ada Lovelace" in read_pdf(pdf(text("Name:"), typed="Ada Lovelace"), None)[0].text


def test_a_scanners_stamp_does_not_make_a_scan_readable():
    with pytest.raises(JobError, match="It is a scan"):
        prepare(pdfs.Pdfs(sees=False), chat_with(pdf(SCAN + " " + text("Scanned with a phone"))))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pdf(text("Secret"), trailer=LOCK), "password protected"),
        (REPORT[:200], "damaged"),
        (pdf(*[""] * 1001), "maximum of 1000 PDF pages"),
        (pdf(*[SCAN] * 51), "maximum of 50 PDF pages"),
    ],
    ids=["encrypted", "cut", "long", "scans"],
)
def test_a_refusal_names_its_cause(data, cause):
    with pytest.raises(BadDocument, match=cause):
        read_pdf(data, 0)


def test_a_file_is_read_once_for_a_scope_until_caches_end(monkeypatch):
    reader, reads = pdfs.Pdfs(sees=False), []
    extract = reader._extract
    monkeypatch.setattr(reader, "_extract", lambda *given: reads.append(1) or extract(*given))
    counts = []
    for scope in ("ada", "ada", "bob", None, "ada"):
        prepare(reader, chat_with(REPORT), scope) if scope else reader.forget()
        counts.append(len(reads))
    assert counts == [1, 1, 2, 2, 3]


def test_a_file_that_takes_too_long_is_stopped(monkeypatch):
    monkeypatch.setattr(pdfs, "FILE_SECONDS", 0.05)
    with pytest.raises(JobError, match=r"Reading it takes over 0\.05 s"):
        prepare(pdfs.Pdfs(sees=True), chat_with(pdf(*[SCAN] * 50)))


def test_an_earlier_file_that_could_never_fit_gives_way_and_one_that_could_does_not():
    reader, long = pdfs.Pdfs(sees=False), pdf(*[text(*["Word after word."] * 50)] * 10)
    later = Message("assistant", "Done."), Message("user", "Thanks.")
    with pytest.raises(JobError, match="maximum context length"):
        prepare(reader, chat_with(long), limit=1000)
    assert (
        "longer than the model's context" in prepare(reader, chat_with(long, *later), limit=1000)[0].content
    )
    with pytest.raises(JobError, match="maximum context length"):
        prepare(reader, chat_with(REPORT, *later, Message("user", "word " * 1000)), limit=1000)

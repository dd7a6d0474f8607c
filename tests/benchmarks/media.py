"""Times speech and PDFs, small and large: `python -m tests.benchmarks.media speech|meeting|pdfs`."""

import io
import sys
import tempfile
import threading
import time
import wave
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
from PIL import Image

from inference.runner.prompts.pdfs import Pdfs
from tests.media.pdfs import pdf, text
from tests.media.recordings import MEETING, recording, silence, spoken, words
from tests.media.test_pdf_pages import chat_with, prepare
from tests.support.deployment import Deployment
from tests.support.sites import WHISPER

TALK = (
    MEETING,
    "We are going to the park.",
    "The budget for next year is almost ready.",
    "Our customers want a faster product.",
    "Thank you all for coming today.",
)


@contextmanager
def serving():
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, {"whisper": WHISPER}) as site:
        transcribe(site.start(), "", recording(silence(1)))
        yield site


def transcribe(site, name, audio):
    gateway = psutil.Process(site.gateway.pid)
    runner = site.gateway.runners()[0] if name else gateway
    peaks, done = {}, threading.Event()

    def watch():
        while not done.wait(0.02):
            for each in (gateway, runner):
                peaks[each] = max(peaks.get(each, 0), each.memory_info().rss // 2**20)

    threading.Thread(target=watch).start()
    began = time.monotonic()
    try:
        heard = site.client().audio.transcriptions.create(model="whisper", file=audio)
    finally:
        done.set()
    took = time.monotonic() - began
    if name:
        print(
            f"{name}: {heard.usage.seconds} s in {len(audio) / 2**20:.1f} MiB took {took:.1f} s, "
            f"{len(words(heard.text))} words; peak MiB: gateway {peaks[gateway]}, runner {peaks[runner]}"
        )
    return heard.text


def speech():
    clip = recording(spoken(MEETING), ending="m4a")
    talk = recording(*[each for line in TALK * 6 for each in (spoken(line), silence(0.7))], ending="m4a")
    with serving() as site, ThreadPoolExecutor() as threads:
        transcribe(site, "", clip)
        transcribe(site, "clip", clip)
        long = threads.submit(transcribe, site, f"talk of {6 * len(words(' '.join(TALK)))} words", talk)
        time.sleep(1)
        transcribe(site, "clip beside it", clip)
        print(long.result())


def meeting():
    """Muted but for two sentences, so that this is the cost of moving and decoding the file."""
    ends = recording(spoken(MEETING), ending="mp3")
    mp3 = ends + recording(silence(60), ending="mp3") * 60 + ends
    with wave.open(wav := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(3600 * 32_000))
    with serving() as site:
        transcribe(site, "", ends)
        transcribe(site, "clip", ends)
        transcribe(site, "an hour of mp3", mp3)
        transcribe(site, "an hour of WAV", wav.getvalue())


def pdfs():
    page = text(*["The quick brown fox jumps over the lazy dog, and then it does so again."] * 50)
    noise = np.random.default_rng(0).integers(235, 256, (2200, 1700), np.uint8)  # Letter paper at 200 dpi.
    paper = Image.fromarray(noise)
    paper.save(scans := io.BytesIO(), "PDF", save_all=True, append_images=[paper] * 49, resolution=200)
    files = {f"{count} pages": pdf(*[page] * count) for count in (1, 100, 1000)} | {
        "50 scans": scans.getvalue()
    }
    reader = Pdfs(sees=True)
    prepare(reader, chat_with(pdf("")))
    for name, data in files.items():
        times = []
        for _ in range(2):
            began = time.monotonic()
            prepare(reader, chat_with(data), limit=10**7)
            times.append(1000 * (time.monotonic() - began))
        print(
            f"{name}, {len(data) / 2**20:.2f} MiB: {times[0]:.0f} ms, and {times[1]:.1f} ms in a later turn"
        )


if __name__ == "__main__":
    {"speech": speech, "meeting": meeting, "pdfs": pdfs}[sys.argv[1]]()

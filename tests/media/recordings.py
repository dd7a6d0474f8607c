"""Real speech, from espeak-ng, in the files that phones and browsers make."""

import io
import re
import subprocess
import wave
from functools import cache

import av
import numpy as np

from tests.support.services import require_program

RATE = 22_050  # espeak-ng's.
WEATHER = "The weather is very nice today, and we are going to the park."
MEETING = "Please remember to send the report before the meeting."
# By a file's ending: its container, codec and sample rate, and how it is written.
FORMATS = {
    "wav": ("wav", "pcm_s16le", 44_100, {}),
    "mp3": ("mp3", "libmp3lame", 44_100, {}),
    "m4a": ("ipod", "aac", 48_000, {}),
    "mp4": ("mp4", "aac", 48_000, {"movflags": "frag_keyframe+empty_moov"}),  # As Safari records.
    "webm": ("webm", "libopus", 48_000, {"live": "1"}),  # As Chrome does, with no length in it.
    "ogg": ("ogg", "libopus", 48_000, {}),
    "flac": ("flac", "flac", 8000, {}),
}


@cache
def spoken(text, voice="en-us"):
    command = [require_program("espeak-ng"), "-v", voice, "-s", "140", "--stdout", text]
    with wave.open(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16)


def silence(seconds):
    return np.zeros(int(seconds * RATE), np.int16)


def recording(*pieces, ending="wav", layout="mono"):
    container, codec, rate, options = FORMATS[ending]
    samples = np.concatenate(pieces)
    with av.open(file := io.BytesIO(), "w", container, options=options) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        for start in range(0, len(samples), RATE):
            frame = av.AudioFrame.from_ndarray(samples[None, start : start + RATE], "s16", "mono")
            frame.sample_rate, frame.pts = RATE, start
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def words(text):
    return re.findall(r"\w+", text.lower())

"""From a file's bytes to mono samples at 16 kHz, through FFmpeg's libraries, which PyAV's wheel holds.

- A file's name and stated type count for nothing. Only the formats and codecs below are read, since some of
  FFmpeg's others, such as playlists, would open further files or addresses.
- `measure` reads a whole file without decoding it. It runs in the sandbox first, so a Recording only ever
  opens a file whose structure is known to be cheap to read.
- A Recording holds one window of samples at a time, however long the file is.
"""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

from inference.speech import MAX_SECONDS, SAMPLE_RATE

FORMATS = "aac,aiff,amr,caf,flac,matroska,mov,mp3,mpeg,ogg,wav"
CODECS = ("aac", "ac3", "adpcm_", "alac", "amr", "flac", "gsm", "mp2", "mp3", "opus", "pcm_", "vorbis")
MAX_CHANNELS = 8
SAMPLE_RATES = range(4000, 192_001)
MIN_SECONDS = 0.1
# A file that was cut off or joined has a few packets that cannot be decoded. These are skipped: about a
# second's worth, and one in so many besides.
MAX_BAD_PACKETS, PACKETS_PER_BAD_ONE = 50, 200

Samples = NDArray[np.float32]

_UNREADABLE = (
    "It is damaged, cut short or no recording. Send a whole m4a, mp3, mp4, wav, webm, ogg or flac file."
)


class BadAudio(Exception):
    """Says what is wrong with a file, and what to do about it."""


def measure(data: bytes) -> float:
    """Its length in seconds. The packets are added up, since a browser's recording states no length."""
    with _open(data) as container:
        stream = container.streams.audio[0]
        unit, total, first, last = float(stream.time_base or 0), 0, None, 0
        for packet in _packets(container):
            total += packet.duration or 0
            if packet.pts is not None:
                first, last = packet.pts if first is None else first, packet.pts
            if total * unit > MAX_SECONDS:
                break
    seconds = unit * max(total, last - (first or 0))
    if seconds > MAX_SECONDS:
        raise BadAudio(f"It is longer than the limit of {MAX_SECONDS // 3600} hours. Send it in parts.")
    if seconds < MIN_SECONDS:
        raise BadAudio(f"It holds less than {MIN_SECONDS} s of sound. Send a longer recording.")
    return seconds


class Recording:
    """Decodes a file from its start, as far as it is asked to. One thread may use it at a time."""

    def __init__(self, data: bytes, seconds: float) -> None:
        self._pieces = _decode(data)
        self._held: Samples = np.zeros(0, np.float32)
        self._end = 0  # The position after the last sample that was decoded.
        # Limits and budgets went by the measured length, so the sound may not be much longer.
        self._most = int((1.1 * seconds + 1) * SAMPLE_RATE)

    def read(self, start: int, count: int) -> Samples:
        """Fewer than `count` at the file's end. `start` must never fall from one call to the next."""
        pieces = [self._held[max(len(self._held) - (self._end - start), 0) :]]
        while self._end < start + count and (piece := next(self._pieces, None)) is not None:
            if self._end + len(piece) > start:
                pieces.append(piece[max(start - self._end, 0) :])
            self._end += len(piece)
            if self._end > self._most:
                raise BadAudio("It holds more sound than its own timing says. Export it again.")
        if not self._end:
            raise BadAudio(_UNREADABLE)
        self._held = np.concatenate(pieces)
        return np.clip(np.nan_to_num(self._held[:count]), -1, 1)


def _open(data: bytes) -> InputContainer:
    options = {"format_whitelist": FORMATS, "protocol_whitelist": "none"}
    try:
        container = av.open(io.BytesIO(data), "r", container_options=options, metadata_errors="replace")
    except (av.FFmpegError, ValueError, OSError):
        raise BadAudio(_UNREADABLE) from None
    if not container.streams.audio:
        raise BadAudio("It has no sound track. Send a file that has one.")
    codec = container.streams.audio[0].codec_context
    if codec is None or not codec.name.removeprefix("lib").startswith(CODECS):
        raise BadAudio("Its sound is in an encoding that Russet does not read. Export it as m4a or mp3.")
    if not codec.sample_rate:
        raise BadAudio(_UNREADABLE)
    _check_form(codec.sample_rate, codec.channels)
    return container


def _check_form(rate: int, channels: int) -> None:
    if rate not in SAMPLE_RATES or channels > MAX_CHANNELS:
        raise BadAudio(
            f"It has {channels} channels at {rate} Hz, and the limits are {MAX_CHANNELS} channels and "
            f"{SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz. Export it in mono at {SAMPLE_RATE} Hz."
        )


def _packets(container: InputContainer) -> Iterator["av.Packet[av.AudioStream]"]:
    try:
        yield from container.demux(container.streams.audio[0])
    except av.FFmpegError:
        raise BadAudio(_UNREADABLE) from None


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    bad = 0
    for number, packet in enumerate(_packets(container)):
        with suppress(av.FFmpegError):
            yield from packet.decode()
            continue
        if (bad := bad + 1) > MAX_BAD_PACKETS + number // PACKETS_PER_BAD_ONE:
            raise BadAudio(_UNREADABLE)


def _decode(data: bytes) -> Iterator[Samples]:
    def resampled(frame: av.AudioFrame | None) -> Iterator[Samples]:
        for each in resampler.resample(frame) if resampler else ():
            yield cast(Samples, each.to_ndarray()[0])

    resampler, form = None, None
    with _open(data) as container:
        for frame in _frames(container):
            # Files that were joined may change their form midway, and a resampler knows only one.
            if form != (found := (frame.format.name, frame.layout.name, frame.sample_rate)):
                _check_form(frame.sample_rate, frame.layout.nb_channels)
                yield from resampled(None)
                resampler, form = av.AudioResampler("flt", "mono", SAMPLE_RATE, frame_size=SAMPLE_RATE), found
            frame.pts = None
            yield from resampled(frame)
        yield from resampled(None)

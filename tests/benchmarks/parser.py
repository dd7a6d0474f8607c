"""Measures the tool-call parser: that its time is linear in the output, and what a token costs.

Each output is fed a character at a time, at one size and at ten times that size. Linear time gives a ratio of
about 10, and quadratic time about 100. Run it with `python -m tests.benchmarks.parser`.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator

from tests.toolcalls.replies import TOOLS
from tests.toolcalls.writers import FAMILIES, WRITERS
from toolcalls import FORMATS, Parser

WORST_RATIO = 20
TOKEN_LENGTH = 4
PROSE = "The ferry leaves at half past nine, weather permitting.\n"

Output = Callable[[int], str]


def repeated(text: str, size: int) -> str:
    return text * (size // len(text))


def long_argument(family: str) -> Output:
    return lambda size: WRITERS[family].call("save_note", {"path": "a", "text": repeated(PROSE, size)})


def many_values(family: str) -> str:
    stops = [{"lat": 59.9, "lon": 10.75, "label": "Oslo harbour"}] * 500
    return WRITERS[family].call("map-route", {"to": "Oslo", "stops": stops})


def awkward_outputs(family: str) -> Iterator[tuple[str, Output]]:
    writer, format = WRITERS[family], FORMATS[family]
    in_value = writer.call("save_note", {"text": "@"}).partition("@")[0]
    yield "whitespace", lambda size: writer.call("ping", {}) + " " * size + writer.opener + "\n" * size
    yield "an endless name", lambda size: writer.opener + writer.head.partition("NAME")[0] + "a" * size
    yield "nested candidates", lambda size: repeated(writer.opener + '{"a": [oops "', size)
    yield "closers in a value", lambda size: in_value + repeated("\n".join(format.closers) + "\nx", size)
    yield "markers", lambda size: repeated(" ".join(format.markers), size)
    call, thought = writer.call("forecast", {"city": "Oslo"}), (writer.thought or ("",))[0]
    yield "calls in open reasoning", lambda size: thought + repeated(call + "No.", size)
    yield "calls in an open fence", lambda size: "So:\n```\n" + repeated(call + "\n", size)
    yield "calls in fences", lambda size: repeated(f"So:\n```\n{call}\n```\n", size)
    yield "repeated openers", lambda size: repeated(writer.opener, size)
    yield "closing tags in a value", lambda size: in_value + repeated("</text>x\n</paramete>y", size)
    yield "many calls", lambda size: repeated(writer.call("forecast", {"city": "Oslo"}), size)


def seconds(family: str, text: str, chunk: int) -> float:
    chunks = [text[start : start + chunk] for start in range(0, len(text), chunk)]
    parser = Parser(FORMATS[family], TOOLS, stop=["Observation:"])
    start = time.process_time()
    for piece in chunks:
        parser.feed(piece)
    parser.finish()
    return time.process_time() - start


def ratio(family: str, output: Output, size: int) -> float:
    """The small output is timed before and after the large one, for as long in all, so noise hits both."""
    small = output(size // 10)
    before = sum(seconds(family, small, 1) for _ in range(5))
    large = seconds(family, output(size), 1)
    after = sum(seconds(family, small, 1) for _ in range(5))
    return large / ((before + after) / 10)


def microseconds_a_token(family: str, text: str) -> float:
    return min(seconds(family, text, TOKEN_LENGTH) for _ in range(3)) / len(text) * TOKEN_LENGTH * 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", nargs="+", default=FAMILIES, choices=FAMILIES)
    parser.add_argument("--size", type=int, default=1_000_000, help="characters in the larger argument")
    args = parser.parse_args()
    print(
        f"{'format':16}{'µs a token: text':>17}{'string':>8}{'objects':>8}{'ratio':>7}  worst awkward ratio"
    )
    ratios = []
    for family in args.family:
        text = microseconds_a_token(family, repeated(PROSE, 50_000))
        argument = microseconds_a_token(family, long_argument(family)(50_000))
        objects = microseconds_a_token(family, many_values(family))
        plain = ratio(family, long_argument(family), args.size)
        worst, name = max(
            (ratio(family, output, args.size // 50), name) for name, output in awkward_outputs(family)
        )
        costs = f"{text:17.1f}{argument:8.1f}{objects:8.1f}"
        print(f"{family:16}{costs}{plain:7.1f}  {worst:.1f} ({name})", flush=True)
        ratios += [plain, worst]
    return int(max(ratios) > WORST_RATIO)


if __name__ == "__main__":
    sys.exit(main())

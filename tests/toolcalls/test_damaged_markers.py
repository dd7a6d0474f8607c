"""One marker of a valid call is dropped, doubled, swapped or misspelt.

The result must be the original call, text, or a call that is recorded as a failure and cannot be run. It must
never be valid arguments that differ from those written. Set DAMAGE_ROUNDS to try more than the suite does.
"""

import os
import re
from random import Random

import pytest

from tests.toolcalls.replies import is_json, parse, random_chunks
from tests.toolcalls.writers import M3, WRITERS
from toolcalls import FORMATS

ROUNDS = int(os.environ.get("DAMAGE_ROUNDS", "200"))

POINT = {"type": "object", "properties": {"lat": {"type": "integer"}, "label": {"type": "string"}}}
PARAMETERS = {
    "cmd": {"type": "string"},
    "cwd": {"type": "string"},
    "n": {"type": "integer"},
    "ok": {"type": "boolean"},
    "o": {"type": "object"},
    "tags": {"type": "array", "items": {"type": "string"}},
    "stops": {"type": "array", "items": POINT},
}
TOOLS = {"now": {"type": "object", "properties": {}}, "sh": {"type": "object", "properties": PARAMETERS}}
STRINGS = ["id☃", "ls -l ☃, then wc", 'echo "☃"', "if a < b:\n  f(☃)\n", "<b>☃</b>", "☃ > out", "{☃}", "7"]
VALUES = {
    "cmd": STRINGS,
    "cwd": STRINGS,
    "n": [2, -40],
    "ok": [True, False],
    "o": [{"k": 1}, {"k": "v☃", "j": {"i": 2}}],
    "tags": [["a☃"], ["a☃", "b☃"]],
    "stops": [[{"lat": 1, "label": "☃"}, {"lat": 2}]],
}

# The names in a tag are the model's choice, so a misspelling leaves them alone.
NAMES = re.compile(rf"\b(?:{'|'.join([*TOOLS, *PARAMETERS, *POINT['properties'], 'item', *'ijk'])})\b")
TOKENS = (M3, "｜DSML｜", "<|open|>", "<|close|>", "<|sep|>", "<![CDATA[", "]]>", "call:", "to=")
WHOLE_TAG = re.compile(
    rf"<\|(?:open|close)\|>.*?<\|sep\|>|(?:{re.escape(M3)})?<(?!/?b>|!)[^<>\s][^<>\n]*>|\[[A-Z_]{{4,}}\]"
)


def some_calls(random):
    def call():
        keys = random.sample(list(VALUES), random.randint(0, 4))
        return "sh" if keys else "now", {key: random.choice(VALUES[key]) for key in keys}

    return [call() for _ in range(random.choice([1, 1, 2]))]


def find_markers(family, text, random):
    """A marker is a whole tag, a marker as the format describes it, or one token of either."""
    described = sorted(FORMATS[family].markers, key=len, reverse=True)
    patterns = [WHOLE_TAG, *("|".join(map(re.escape, each)) for each in (described, TOKENS))]
    return random.choice([found for each in patterns if (found := list(re.finditer(each, text)))])


def misspell(marker, random):
    in_names = {index for name in NAMES.finditer(marker) for index in range(name.start() - 1, name.end() + 1)}
    at = random.choice([index for index in range(len(marker)) if index not in in_names] or [0])
    before, char, after = marker[:at], marker[at], marker[at + 1 :]
    changes = ["", "x", char.swapcase(), char * 2, "_call" + char]
    spellings = [before + change + after for change in changes]
    if 0 < at < len(marker) - 2 and at + 1 not in in_names:
        spellings.append(before + after[0] + char + after[1:])
    # A spelling that still holds the marker is a sound marker with text beside it.
    return random.choice([spelling for spelling in spellings if marker not in spelling])


def damage(family, text, random):
    markers = find_markers(family, text, random)
    index = random.randrange(len(markers))
    one, other = markers[index], random.choice(markers)
    before, marker, after = text[: one.start()], one[0], text[one.end() :]
    match random.choice(["drop", "double", "replace", "swap", "misspell", "misspell"]):
        case "drop":
            return before + after
        case "double":
            return before + marker * 2 + after
        case "replace" if not NAMES.search(other[0]):  # With another name, it would be another valid call.
            return before + other[0] + after
        case "swap" if index + 1 < len(markers):
            other = markers[index + 1]
            return before + other[0] + text[one.end() : other.start()] + marker + text[other.end() :]
    return before + misspell(marker, random) + after


def fault(reply, text, calls):
    written = "".join([reply.content, reply.reasoning, *(call.arguments for call in reply.calls)])
    if written.count("☃") != text.count("☃"):
        return "text is lost"
    whole = [call for call in reply.calls if is_json(call.arguments)]
    if len(whole) < len(reply.calls) and not {"cut_call", "malformed_arguments"} & set(reply.kinds):
        return "no failure is recorded"
    reply = type(reply)(calls=[call for call in whole if call.name in TOOLS])
    remaining = iter(calls)
    return None if all(call in remaining for call in reply.decoded_calls) else "the arguments differ"


@pytest.mark.parametrize("family", FORMATS)
def test_a_damaged_marker_never_gives_other_arguments(family):
    random = Random(family)
    for round in range(ROUNDS):
        calls = some_calls(random)
        text = damage(family, WRITERS[family].calls(calls), random)
        reply = parse(family, [text], tools=TOOLS)
        assert fault(reply, text, calls) is None, (text, reply)
        if round % 4 == 0:
            assert parse(family, random_chunks(text, random), tools=TOOLS) == reply, text

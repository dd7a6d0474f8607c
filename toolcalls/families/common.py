"""What several families share."""

from dataclasses import replace
from functools import partial

from toolcalls.format import Envelope, Format, Frames, Listing, Notation, Syntax

JSON = Notation()
PYTHON = Notation(python=True, bare_keys=True)
ENVELOPE = Syntax("", Envelope())
PYTHON_CALL = Syntax("NAME", PYTHON, followed_by=("(",))
SPACED_PYTHON_CALL = replace(PYTHON_CALL, head="NAME·", declared_only=True)
PYTHON_LIST = replace(PYTHON_CALL, head="[NAME", starts_line=True)

LIST = Listing("[", "]", ", ", shared=True)
LINES = Listing("\n", "\n", "\n", shared=True)  # One block, with each call on lines of its own.
BLOCK_EACH = replace(LINES, shared=False)

# A model that goes on past its calls makes up their results between these.
DEEPSEEK_FRAMES = Frames(
    asides=tuple(f"<｜tool▁{name}▁{end}｜>" for name in ("output", "outputs") for end in ("begin", "end"))
)

thinking = partial(Format, reasoning_opener="<think>", reasoning_closer="</think>")

"""The parser's public face."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from toolcalls import machine
from toolcalls.blocks import Blocks
from toolcalls.events import Event
from toolcalls.format import Format, Tools
from toolcalls.harmony import Messages
from toolcalls.names import Declared
from toolcalls.output import Output
from toolcalls.reader import TextReader

_PLAIN = Format("plain")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Parser:
    """Parses one reply. However its text is divided among calls to `feed`, the events add up to the same.

    With no `format` the reply has no markers, and with no `tools` it has no calls. `prompt` is the rendered
    prompt or its tail, which may leave the reasoning open. `stop` strings end the reply's content. Turn
    `bare_calls` off if the reply is to be an answer in JSON, which must not be taken for a call.
    """

    def __init__(
        self,
        format: Format | None,
        tools: Tools | None = None,
        prompt: str = "",
        stop: Iterable[str] = (),
        *,
        bare_calls: bool = True,
    ) -> None:
        format = format or _PLAIN
        if format.bare_wrappers and not bare_calls:
            format = replace(format, bare_wrappers=())
        opener = format.reasoning_opener + format.reasoning_label
        self.prompt_suffix = opener if format.opens_reasoning(prompt) else ""
        self._reader = TextReader()
        self._output = Output([stop] if isinstance(stop, str) else stop)
        if self.prompt_suffix:
            self._output.marker(reasoning=True)
        declared = Declared(tools or {})
        markup = (Messages if format.channels else Blocks)(format, declared, self._reader, self._output)
        self._run = machine.run(markup, format, self._reader, self._output)

    def feed(self, text: str, *, may_stop: bool = True) -> list[Event]:
        """Takes the next piece of the model's output, and returns the events that are now certain.

        Turn `may_stop` off for the reply's first pieces, if no stop string is to end it there.
        """
        self._output.may_stop = may_stop
        if self._reader.ended:
            raise RuntimeError("This reply is finished. Make a new Parser for each reply.")
        self._reader.add(text if text.isascii() else _SURROGATE.sub("\ufffd", text))
        next(self._run)
        return self._output.take()

    def finish(self, cut: bool = False) -> list[Event]:
        """Ends the reply and returns all that was held back. `cut` says that the model did not end it."""
        if not self._reader.ended:
            self._reader.end(cut)
            next(self._run, None)
            self._output.flush()
        return self._output.take()

    @property
    def in_reasoning(self) -> bool:
        """Whether the reasoning is open, by the text that is certain so far."""
        return self._output.in_reasoning

    @property
    def stop_string(self) -> str | None:
        """The stop string that has matched, if one has. Further text is ignored: call `finish`."""
        return self._output.stop_string

    @property
    def finish_reason(self) -> Literal["stop", "length", "tool_calls"]:
        """Why the reply ended, once it is finished."""
        if self.stop_string is not None:
            return "stop"
        if self._reader.cut:
            return "length"
        return "tool_calls" if self._output.calls else "stop"

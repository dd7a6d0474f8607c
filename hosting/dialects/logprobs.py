"""The log probabilities of a reply's content, as every chat dialect writes them."""

from hosting.dialects.replies import TokenLogprob, TopLogprob
from inference.events import NO_TOKEN, CallArguments, CallStart, Content, Logprob, Reasoning, Step


class ContentLogprobs:
    """Picks out the tokens of one choice that wrote its content: no reasoning, calls, markers or EOS.

    The parser releases text later than its tokens come, and drops what only frames it. So tokens wait here
    until a part is found in their text. A token that is partly content is listed, once.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[str, Logprob | None]] = []  # What is left of each token's text.

    def add(self, step: Step) -> list[TokenLogprob]:
        if step.logprob is None:
            return []
        if step.token == NO_TOKEN:
            return self._pass_on(step)
        is_eos = step.finish and step.finish.reason != "length" and step.finish.stop_string is None
        self._waiting.append((step.raw, None if is_eos else step.logprob))
        found: list[Logprob] = []
        for part in step.parts:
            if isinstance(part, Content | Reasoning):
                tokens = self._take(part.text)
                found += tokens if isinstance(part, Content) else []
        if step.parts and isinstance(step.parts[-1], CallStart | CallArguments):
            del self._waiting[:-1]
        return list(map(_entry, found))

    def _pass_on(self, step: Step) -> list[TokenLogprob]:
        """An outside model lists only its content's tokens. They go out with the next piece of it."""
        self._waiting.append(("", step.logprob))
        if not any(isinstance(part, Content) for part in step.parts):
            return []
        waiting, self._waiting = self._waiting, []
        return [_entry(logprob) for _, logprob in waiting if logprob]

    def _take(self, released: str) -> list[Logprob]:
        """Drops all up to the end of that text, and gives the tokens that wrote it."""
        places = _places(released, "".join(text for text, _ in self._waiting))
        last, start = max(places, default=-1), 0
        taken, left = [], []
        for text, logprob in self._waiting:
            # A token with no text holds the first bytes of the next character.
            has_written = not places.isdisjoint(range(start, start + (len(text) or 1)))
            if has_written and logprob:
                taken.append(logprob)
            if start + (len(text) or 1) > last + 1:
                left.append((text[max(last + 1 - start, 0) :], None if has_written else logprob))
            start += len(text)
        self._waiting = left
        return taken


def _places(released: str, written: str) -> set[int]:
    """Where each released character stands. Unless the text follows on directly, markers came before it."""
    start = 0 if written.startswith(released) else written.rfind(released)
    if start >= 0:
        return set(range(start, start + len(released)))
    places = [len(written)]
    for character in reversed(released):  # A marker stood within it.
        if (place := written.rfind(character, 0, places[-1])) >= 0:
            places.append(place)
    return set(places[1:])


def _entry(entry: Logprob) -> TokenLogprob:
    top = [TopLogprob(token_text(other), other.logprob, list(other.token)) for other in entry.top]
    return TokenLogprob(token_text(entry), entry.logprob, list(entry.token), top)


def token_text(entry: Logprob) -> str:
    return entry.token.decode(errors="replace")

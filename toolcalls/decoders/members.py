"""Writes the members of one array or object as JSON, and makes a list of the values of a repeated key.

Whether a key is repeated is known only when its object ends. So from the first member that could be a list,
the object is held. Members before that one stream.
"""

from toolcalls.call import Target
from toolcalls.decoders.strings import escape
from toolcalls.schema import Schema


class Members:
    def __init__(self, target: Target, is_array: bool) -> None:
        self.is_array = is_array
        self.names: list[str] = []
        self._target = target
        self._sent: set[str] = set()
        self._held: dict[str, list[list[str]]] = {}  # For each key, the pieces of each of its values.

    @property
    def last(self) -> str:
        return self.names[-1] if self.names else ""

    @property
    def are_its_own(self) -> bool:
        """Whether the schema shows that no member belongs further out."""
        return self.is_array or all(map(self._target.schema.declares, self.names))

    def add(self, name: str, schema: Schema, may_repeat: bool = False) -> Target:
        """Starts a member, and returns where its value is to be written."""
        is_repeat = not self.is_array and (name in self._sent or name in self._held)
        if is_repeat and not (may_repeat and name in self._held):
            self._target.doubt(f"{name} has two values")
        self.names.append(name)
        if not (may_repeat or self._held):
            self._start(name)
            return self._target._replace(schema=schema)
        pieces: list[str] = []
        self._held.setdefault(name, []).append(pieces)
        return self._target._replace(write=pieces.append, schema=schema)

    def release(self) -> None:
        for name, values in self._held.items():
            self._start(name)
            texts = ", ".join(map("".join, values))
            if len(values) > 1:
                self._target.repair("a repeated element")
            self._target.write(f"[{texts}]" if len(values) > 1 else texts)
        self._held = {}

    def close(self) -> None:
        opener, closer = "[]" if self.is_array else "{}"
        self._target.write(closer if self.names else opener + closer)

    def _start(self, name: str) -> None:
        before = ", " if self._sent else "[" if self.is_array else "{"
        self._target.write(before if self.is_array else f'{before}"{escape(name)}": ')
        self._sent.add(name)

"""Turns a custom tool's grammar into the `pattern` of a string, which every tool format can enforce.

llguidance reads Lark, but only for text that is written as it is. Most models write a tool's input inside a
JSON string, with escapes, and llguidance can follow only a pattern through those. Three things hold:

- Whatever the pattern matches, the grammar allows.
- A rule that begins or ends with itself becomes a repetition, and loses nothing.
- Any other recursion, such as brackets within brackets, is written out to a given depth.
"""

from typing import NamedTuple

from inference.jobs import TextGrammar
from inference.runner.grammar.schemas.lark_reader import IGNORED, Item, Rules, Sequence, read_lark, unanchored
from inference.runner.grammar.schemas.reduction import Unenforceable

MAX_CHARACTERS = 500_000


class Pattern(NamedTuple):
    regex: str
    is_whole: bool  # False if the grammar also allows texts that nest deeper.


def pattern_of(grammar: TextGrammar, depth: int) -> Pattern:
    """The grammar must be one that llguidance has accepted."""
    if grammar.syntax == "regex":
        return Pattern(f"^{unanchored(grammar.definition)}$", True)
    rules = read_lark(grammar.definition)
    writer = _Writer({name: _with_repetitions(name, alternatives) for name, alternatives in rules.items()})
    if (regex := writer.rule("start", depth)) is None:
        raise Unenforceable("its rules refer to each other without end")
    return Pattern(f"^{regex}$", writer.is_whole)


def _with_repetitions(name: str, alternatives: tuple[Sequence, ...]) -> tuple[Sequence, ...]:
    """`a: a "+" a | "-" a | a "!" | X` becomes `a: unit ("+" unit)*`, where a unit is `"-"* X "!"*`."""
    itself = (Item(name=name),)
    spelled_out: list[Sequence] = []
    for sequence in alternatives:  # As in `list: item ("," list)?`.
        last = sequence[-1] if sequence else Item()
        options = last.group or ((last._replace(times=""),),)
        if last.times == "?" and any(option[-1:] == itself for option in options):
            spelled_out += [sequence[:-1] + option for option in ((), *options)]
        else:
            spelled_out.append(sequence)
    by_ends: dict[tuple[bool, bool], list[Sequence]] = {}
    for sequence in spelled_out:
        begins, ends = sequence[:1] == itself, sequence[-1:] == itself
        by_ends.setdefault((begins, ends), []).append(sequence[begins : len(sequence) - ends])
    if (False, False) not in by_ends:
        return alternatives

    def group(begins: bool, ends: bool, times: str = "") -> Sequence:
        found = by_ends.get((begins, ends))
        return (Item(group=tuple(found), times=times),) if found else ()

    unit = group(False, True, "*") + group(False, False) + group(True, False, "*")
    between = group(True, True) if itself not in spelled_out else ()
    return (unit + ((Item(group=(between + unit,), times="*"),) if between else ()),)


class _Writer:
    """Writes rules as regular expressions. None stands for a part that would nest too deeply."""

    def __init__(self, rules: Rules) -> None:
        self.is_whole = True
        self._rules = rules
        self._recursions = _recursions(rules)
        self._written: dict[tuple[str, int], str | None] = {}
        self._gap = f"(?:{self.rule(IGNORED, 0)})*" if IGNORED in rules else ""

    def rule(self, name: str, depth: int) -> str | None:
        if depth < 0:
            self.is_whole = False
            return None
        if (name, depth) not in self._written:
            self._written[name, depth] = self._alternatives(self._rules[name], name, depth)
        return self._written[name, depth]

    def _alternatives(self, alternatives: tuple[Sequence, ...], within: str, depth: int) -> str | None:
        written = ([self._item(item, within, depth) for item in each] for each in _factored(alternatives))
        possible = ["".join(filter(None, items)) for items in written if None not in items]
        if sum(map(len, possible)) > MAX_CHARACTERS:
            raise Unenforceable(f"written as one pattern, it takes more than {MAX_CHARACTERS} characters")
        if len(possible) == 1:  # Brackets count against the limit on a pattern's nesting.
            return possible[0]
        return f"(?:{'|'.join(possible)})" if possible else None

    def _item(self, item: Item, within: str, depth: int) -> str | None:
        regex: str | None = item.regex
        if item.group:
            regex = self._alternatives(item.group, within, depth)
        elif item.name:
            regex = self.rule(item.name, depth - ((within, item.name) in self._recursions))
        if regex is None:
            return "" if item.times in ("?", "*") or item.times.startswith("{0") else None
        # What the grammar ignores may follow each terminal that a rule names.
        if not (item.group or within.isupper()) and (item.regex or item.name.isupper()):
            regex += self._gap
        return f"(?:{regex}){item.times}" if item.times else regex


def _factored(alternatives: tuple[Sequence, ...]) -> list[Sequence]:
    """`"+" a | "-" a` becomes `("+" | "-") a`, since every copy of a rule multiplies at each level."""
    heads: dict[Sequence, list[Sequence]] = {}
    for sequence in dict.fromkeys(alternatives):
        heads.setdefault(sequence[-1:], []).append(sequence[:-1])
    return [
        (each[0] if len(each) == 1 else (Item(group=tuple(each)),)) + last for last, each in heads.items()
    ]


def _recursions(rules: Rules) -> set[tuple[str, str]]:
    """One reference in each cycle of rules, as the rule that makes it and the rule that it names."""
    found, seen = set(), {"start"}

    def visit(alternatives: tuple[Sequence, ...], path: tuple[str, ...]) -> None:
        for item in (item for sequence in alternatives for item in sequence):
            visit(item.group, path)
            if item.name in path:
                found.add((path[-1], item.name))
            elif item.name and item.name not in seen:
                seen.add(item.name)
                visit(rules[item.name], (*path, item.name))

    visit(rules["start"], ("start",))
    return found

"""Which reasoning efforts a template knows, and the nearest of them to any other.

Templates meet an unknown effort in three ways. Some refuse it. Some print it, so that all pass. Some take it
for their default, and so know those that change the prompt, and the default's own name if they give it one.
"""

import re
from collections.abc import Mapping
from typing import Any

from inference.jobs import Message
from inference.runner.prompts.templates.message_style import MessageStyle
from inference.runner.prompts.templates.template import Template, TemplateRefusal

NAME = "reasoning_effort"
LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")
OFF = ("none", "no_think", "off")
_UNKNOWN = "Qeffort"
_HARMONY = ("low", "medium", "high")  # Its template prints any word, and the models were trained on these.


class Efforts:
    def __init__(self, template: Template, style: MessageStyle, *, is_harmony: bool) -> None:
        def render(effort: str) -> str | None:
            asked = [style.message(Message("user", "Qask"))]
            variables: dict[str, Any] = {NAME: effort, "enable_thinking": True, "thinking": True}
            try:
                return template.render(asked, None, **variables)
            except TemplateRefusal:
                return None

        lines = "\n".join(line for line in template.source.splitlines() if "effort" in line)
        self._named = set(re.findall(r"""["'](\w+)["']""", lines))
        self._known: list[str] = []  # Empty if any effort may be passed on as it is.
        if not lines and template.source:
            return
        default, words = render(_UNKNOWN), (*OFF, *LEVELS)
        if default is None:
            self._known = [word for word in words if render(word) is not None]
        elif _UNKNOWN in default:
            self._known = list(_HARMONY) if is_harmony else []
        else:
            changing = [word for word in words if render(word) != default]
            if changing and self._named.intersection(words).difference(changing):
                self._known = [word for word in words if word in changing or word in self._named]

    def fit(self, variables: Mapping[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
        """The variables with an effort that the template knows, and a note if that is not the one asked."""
        asked, others = variables.get(NAME), {name: each for name, each in variables.items() if name != NAME}
        off = next((word for word in OFF if word in self._known), None)
        if off and (asked in OFF or variables.get("enable_thinking") is False):
            return others | {NAME: off}, ()
        is_its_own = isinstance(asked, str) and asked in self._named and asked not in (*OFF, *LEVELS)
        if not (self._known and isinstance(asked, str)) or asked in self._known or is_its_own:
            return dict(variables), ()
        nearest = self._nearest(asked.strip().lower())
        note = f"The model has no reasoning effort {asked[:40]!r}, and got {nearest or 'its default'}."
        return others | ({NAME: nearest} if nearest else {}), () if asked in OFF else (note,)

    def _nearest(self, asked: str) -> str | None:
        """Of two that are as near, the higher. Reasoning is never switched off unasked."""
        if asked not in (*OFF, *LEVELS):
            return None
        rank = LEVELS.index(asked) if asked in LEVELS else 0
        known = [level for level in reversed(LEVELS) if level in self._known]
        return min(known, key=lambda level: abs(LEVELS.index(level) - rank), default=None)

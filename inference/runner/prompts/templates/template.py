"""Runs a model's chat template, whether it is Jinja or Python.

Jinja runs in the sandbox, since a request can make it cost anything. A template in Python is code that the
admin has trusted, and runs in the runner. Whatever either raises becomes a `TemplateRefusal`.
"""

import datetime
import importlib
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from transformers import PreTrainedTokenizerBase

from inference.problems import JobError
from inference.runner.prompts.tokens.guard import unguard
from inference.runner.sandbox import CpuBudget, Exhausted, jinja
from inference.runner.sandbox.renders import Conversation, Render, render_with_cuts

Json = dict[str, Any]
ResultT = TypeVar("ResultT")

# For a model that has no template. Its replies must be cut where it goes on to write the user's turn.
TRANSCRIPT = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message.role | capitalize }}: {{ message.content }}\n\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
TRANSCRIPT_STOP = "\nUser:"

MAX_SECONDS = 6  # Of processor time. Some templates search the whole history for each message.
MAX_VARIABLES = 64  # A template in Python is called again for each one that it does not know.

_TRIAL_DATE = datetime.date(2000, 1, 1)

RESERVED = frozenset(
    {
        *("chat_template", "messages", "conversation", "tools", "custom_tools", "documents", "self"),
        *("add_generation_prompt", "continue_final_message", "sanitize_control_tokens", "tokenize"),
        *("tokenizer_kwargs", "padding", "truncation", "max_length", "return_tensors", "return_dict"),
        *("return_assistant_tokens_mask", "bos_token", "eos_token"),
        *("raise_exception", "strftime_now", "namespace", "range", "dict", "cycler", "joiner", "lipsum"),
    }
)


class TemplateRefusal(Exception):
    """The template raised. The message is its reason."""


class Template:
    def __init__(self, tokenizer: Any, override: str | None, python_module: str | None) -> None:
        self.special_tokens = {name: str(text) for name, text in tokenizer.special_tokens_map.items()}
        self._in_python = None if override else _python_renderer(tokenizer, python_module)
        sources = override or tokenizer.chat_template or ("" if self._in_python else TRANSCRIPT)
        if isinstance(sources, str):
            sources = {"default": sources}
        default = sources.get("default") or next(iter(sources.values()))
        self.source: str = sources.get("tool_use", default)
        self.stop = (TRANSCRIPT_STOP,) if self.source == TRANSCRIPT else ()
        self._without_tools: str = default
        for source in {default, self.source}:
            _in_sandbox(jinja.check, source)

    def check_variables(self, variables: Mapping[str, Any]) -> None:
        if len(variables) > MAX_VARIABLES:
            message = (
                f"chat_template_kwargs gives the template {len(variables)} variables, and the limit is "
                f"{MAX_VARIABLES}. Send only those that the template reads."
            )
            raise JobError("invalid_request", message, "chat_template_kwargs")
        for name in variables:
            if name in RESERVED or name in self.special_tokens:
                message = (
                    f"chat_template_kwargs cannot set {name!r}, which is the server's to set. Remove it."
                )
                raise JobError("invalid_request", message, f"chat_template_kwargs.{name}")

    def render(
        self,
        messages: list[Json],
        tools: list[Json] | None,
        *,
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> str:
        """For trying the template out, on a fixed date."""
        render = self._renderer(tools, variables, _TRIAL_DATE)
        return self._run(render, messages, add_generation_prompt)

    def render_with_cuts(
        self,
        conversation: Conversation,
        tools: list[Json] | None,
        variables: Mapping[str, Any],
        date: datetime.date,
    ) -> tuple[str, list[int]]:
        """All of a request's renders, in one call to the sandbox."""
        return self._run(render_with_cuts, self._renderer(tools, variables, date), conversation)

    def _renderer(
        self, tools: list[Json] | None, variables: Mapping[str, Any], date: datetime.date
    ) -> Render:
        arguments = {**variables, "tools": tools}
        if "xml_tools" in self.source and "python_tools" not in variables:
            arguments.setdefault("xml_tools", tools)  # SmolLM3 reads its tools from one of these two.
        if self._in_python:
            return partial(_call_with_known, self._in_python, arguments)
        arguments |= self.special_tokens | {"documents": None, "strftime_now": date.strftime}
        return partial(jinja.render, self.source if tools else self._without_tools, arguments)

    def _run(self, function: Callable[..., ResultT], *arguments: Any) -> ResultT:
        try:
            return function(*arguments) if self._in_python else _in_sandbox(function, *arguments)
        except JobError:
            raise
        except Exception as error:  # A template is a program, and may raise anything.
            raise TemplateRefusal(unguard(str(error))[:500] or type(error).__name__) from error


def _in_sandbox(function: Callable[..., ResultT], *arguments: Any) -> ResultT:
    try:
        return CpuBudget(MAX_SECONDS).run(function, *arguments)
    except Exhausted as need:
        message = f"The model's chat template needs {need} for this. Send fewer messages, or simpler tools."
        raise JobError("invalid_request", message, "messages") from None


def _call_with_known(
    render: Callable[..., str], arguments: Json, messages: list[Json], add_generation_prompt: bool
) -> str:
    """Ignores the variables that the function does not know, as Jinja would.

    Its signature does not tell: it takes `**kwargs` and passes them on. Only the error's text names them.
    """
    arguments = arguments | {"add_generation_prompt": add_generation_prompt}
    while True:
        try:
            return render(messages, **arguments)
        except TypeError as error:
            unknown = re.search(r"unexpected keyword argument '(.*?)'", str(error))
            if not unknown or unknown[1] not in arguments:
                raise
            arguments = {name: value for name, value in arguments.items() if name != unknown[1]}


def _with_system_turn(render: Callable[..., str], messages: list[Json], **arguments: Any) -> str:
    """mlx-lm's template shows the tools in every system message, and nowhere else, unless one brings them."""
    if tools := arguments.pop("tools", None):
        has_system = bool(messages) and messages[0]["role"] == "system"
        system = messages[0] if has_system else {"role": "system", "content": ""}
        messages = [system | {"tools": tools}, *messages[has_system:]]
    return render(messages, **arguments)


def _python_renderer(tokenizer: Any, module: str | None) -> Callable[..., str] | None:
    if module:
        render: Callable[..., str] = importlib.import_module(
            f"mlx_lm.chat_templates.{module}"
        ).apply_chat_template
        return partial(_with_system_turn, render)
    if type(tokenizer).apply_chat_template is PreTrainedTokenizerBase.apply_chat_template:
        return None
    return lambda messages, **arguments: str(
        tokenizer.apply_chat_template(messages, tokenize=False, **arguments)
    )

"""Turns a job into a prompt, with one model's tokenizer, chat template and tool format.

Everything that depends only on the model is worked out once, at load. A prompt's tokens then depend only on
the job and the checkpoint, never on a cache, so a reply that is replayed elsewhere reads the same ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from inference.events import Echo
from inference.gaps import gap_form
from inference.jobs import Chat, Job, ModelSpec, RawPrompt
from inference.problems import JobError
from inference.runner import internals
from inference.runner.grammar import (
    Compiler,
    Constraint,
    Framing,
    GrammarVocabulary,
    constrains_calls,
)
from inference.runner.prompts.chat.renderer import ChatRenderer, Rendered
from inference.runner.prompts.chat.response_schema import cut_before_schema, shows_schema, with_schema
from inference.runner.prompts.formats import choice
from inference.runner.prompts.formats.proof import write_known_call
from inference.runner.prompts.pdfs import Pdfs
from inference.runner.prompts.pictures.marks import Pictures, Shown
from inference.runner.prompts.templates.efforts import Efforts
from inference.runner.prompts.templates.features import probe
from inference.runner.prompts.templates.template import Template
from inference.runner.prompts.tokens import raw
from inference.runner.prompts.tokens.encoder import CHARACTERS_PER_TOKEN, TextEncoder, is_huge
from inference.runner.prompts.tokens.guard import Guard
from inference.runner.prompts.tokens.loading import load_tokenizer
from inference.runner.prompts.tokens.vocabulary import Detokenizer, Vocabulary, find_eos_ids
from toolcalls import Format, Parser

_TAIL = 200  # More than any parser needs to see of a prompt.


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    parser: Callable[[], Parser]  # Gives a fresh one, for each choice.
    constraint: Callable[[], Constraint | None] = lambda: None  # So does this.
    boundaries: tuple[int, ...] = ()  # Ascending lengths of the prefixes that later prompts may share.
    last_line: tuple[int, ...] = ()  # Where that of the system prompt starts and ends.
    thinking: tuple[int, tuple[list[int], list[int]]] | None = None  # A budget, and the ways to close.
    notes: tuple[str, ...] = ()  # For the record.
    pictures: tuple[Shown, ...] = ()


class Prompter:
    """Safe to use from several threads at once."""

    def __init__(self, folder: Path, spec: ModelSpec) -> None:
        tokenizer = load_tokenizer(folder, trusted=spec.trust_remote_code)
        defaults = internals.tokenizer_defaults(folder)
        stated = tokenizer.init_kwargs
        python_template = None if tokenizer.chat_template else defaults.get("chat_template_type")
        template = Template(tokenizer, spec.chat_template, stated.get("chat_template_type", python_template))
        self._template = template
        self.pictures = Pictures(folder, spec, template)
        self._pdfs = Pdfs(sees=self.pictures.processor is not None)
        self._vocabulary = vocabulary = Vocabulary(tokenizer, template.source)
        self._encoder = TextEncoder(tokenizer, template.source)
        self._guard = Guard(vocabulary.control_ids)

        self.vocabulary_size = vocabulary.size
        self.token_bytes = vocabulary.token_bytes
        self.eos_ids = find_eos_ids(folder, tokenizer, vocabulary, template.source).union(
            defaults.get("eos_token_ids", ())
        )
        control_ids = vocabulary.control_ids.values()
        tokens = GrammarVocabulary(
            vocabulary.size, self.token_bytes, self._encode_plainly, control_ids, self.eos_ids
        )
        self._compiler = Compiler(tokens)

        features = probe(template)
        parser_type = stated.get("tool_parser_type", defaults.get("tool_parser_type"))
        self._turn_ends = {self.token_bytes(token).decode(errors="replace") for token in self.eos_ids}
        call = write_known_call(template, features, self._turn_ends)
        native, self.tool_warning = choice.choose_format(
            spec.tool_format, parser_type, template.source, vocabulary, call
        )
        if not native:  # The template's own way with tools would contradict the plain instruction.
            features = features.without_tools()
        framing = self._framing(native or choice.plain_format(vocabulary), taught=bool(native))
        self._renderer = ChatRenderer(template, features, framing, self._guard)
        self.tool_format = framing.format.name
        self.reasons = framing.reasons
        self.fills_gaps = bool(gap_form(vocabulary.added_ids.__contains__))
        self._efforts = Efforts(template, features.style, is_harmony=framing.format.channels)

    def detokenizer(self) -> Detokenizer:
        return Detokenizer(self._vocabulary)

    def prepare(self, job: Job, context_length: int) -> Prompt:
        if isinstance(job.input, RawPrompt):
            return self._prepare_raw(job, job.input, context_length)
        assert isinstance(job.input, Chat)
        try:
            prepare = partial(self._prepare_chat, job, context_length)
            return self._pdfs.prepare(job, job.input, context_length, prepare)
        except RecursionError:
            message = "The request's tools, arguments or template variables nest too deeply. Flatten them."
            raise JobError("invalid_request", message, "messages") from None

    def forget(self) -> None:
        """Drops what it remembers of everybody's prompts, schemas and PDFs, which is quickly made again."""
        self._encoder.forget()
        self._compiler.forget()
        self._pdfs.forget()

    def echo(self, ticket: str, tokens: list[int], context_length: int) -> Echo:
        pieces, text = tuple(map(self._vocabulary.piece, tokens)), self._encoder.decode(tokens)
        return Echo(ticket, tuple(tokens), pieces, text, context_length, self._template.special_tokens)

    def prediction(self, text: str, context_length: int) -> list[int]:
        """It is only a hint, so what no reply could reach is left out, and not refused."""
        reachable = text[: CHARACTERS_PER_TOKEN * context_length]
        return self._encoder.encode_continuation(reachable)[:context_length] if text else []

    def _prepare_raw(self, job: Job, prompt: RawPrompt, limit: int) -> Prompt:
        if isinstance(prompt.prompt, str):
            text = prompt.prompt
            if prompt.suffix is not None:
                text = raw.gap_text(prompt, self._vocabulary, self._guard)
            self._encoder.refuse_if_huge([text], limit)
            tokens = self._encoder.encode(text, add_special_tokens=prompt.special_tokens)
        else:
            tokens = raw.checked_ids(prompt, self._vocabulary)
        if not tokens and not job.count_only:
            raise JobError("invalid_request", "The prompt is empty. Give some text to continue.", "prompt")
        _check_room(job, len(tokens), limit)
        ends = [
            end for end in raw.GAP_ENDS if prompt.suffix is not None and end in self._vocabulary.added_ids
        ]
        parser = partial(Parser, None, stop=(*job.stop, *ends))
        if prompt.response_schema is None or job.count_only:
            return Prompt(tokens, parser)
        # Nothing is parsed out of a raw reply, so it must be bare JSON, with no reasoning or frame.
        bare = Framing(choice.plain_format(self._vocabulary), {}, taught=False, reasons=False)
        wanted = Chat((), response_schema=prompt.response_schema)
        constraint = self._compiler.constraint(wanted, bare, "", job.cache_scope)
        assert constraint
        return Prompt(tokens, parser, constraint=constraint.copy)

    def _prepare_chat(self, job: Job, limit: int, chat: Chat, pdf_notes: tuple[str, ...]) -> Prompt:
        if self.tool_warning and chat.tools and chat.tool_choice != "none":
            raise JobError("invalid_request", f"{self.tool_warning} Only an admin can do so.", "tools")
        if not job.count_only:
            _check_room(job, len(chat.messages), limit)  # Each takes a token at least.
            # Reasoning is left out: most templates drop it, and the rendered text is checked again.
            arguments = (call.arguments for message in chat.messages for call in message.tool_calls)
            self._encoder.refuse_if_huge([*(message.content for message in chat.messages), *arguments], limit)
        chat, shown, left_out = self.pictures.mark(job, chat, limit)
        renderer = replace(self._renderer, pictures=self.pictures) if shown else self._renderer
        variables, notes = self._efforts.fit(chat.template_variables)
        chat = msgspec.structs.replace(chat, template_variables=variables)
        if shows_schema(chat):
            rendered = cut_before_schema(renderer.render(with_schema(chat), job.date))
        else:
            rendered = renderer.render(chat, job.date)
        tokens, boundaries, last_line = self._tokens(job, rendered, limit)
        if shown:
            tokens, boundaries, shown = self.pictures.expand(tokens, boundaries, shown)
            _check_room(job, len(tokens), limit)
        callable_tools = {tool.name: tool.parameters for tool in chat.tools if not tool.withheld}
        tools = callable_tools if chat.tool_choice != "none" else None
        stop = job.stop if job.sampling.ignore_eos else (*job.stop, *self._template.stop)
        # Bare JSON may be the answer that was asked for, and as a call it would escape the grammar.
        bare_calls = chat.response_schema is None and not constrains_calls(chat)
        format = renderer.framing.format
        parser = partial(Parser, format, tools, rendered.parsers_prompt[-_TAIL:], stop, bare_calls=bare_calls)
        constraint = None if job.count_only else self._constraint(job, chat, renderer.framing, rendered)
        budget = chat.thinking_budget
        return Prompt(
            tokens,
            parser,
            constraint=constraint.copy if constraint else lambda: None,
            boundaries=boundaries,
            last_line=last_line,
            thinking=None if budget is None else (budget, self._closings(format, bool(tools))),
            notes=(*notes, *pdf_notes, *left_out, *(constraint.notes if constraint else ())),
            pictures=tuple(shown),
        )

    def _closings(self, format: Format, has_tools: bool) -> tuple[list[int], list[int]]:
        """The tokens that end the reasoning: the first time, and if the model goes back to it."""
        encode, closer = self._encoder.encode_continuation, format.reasoning_closer
        if not format.headers:
            closing = encode("\n" + closer if closer.startswith("</") else closer)
            return closing, closing
        # The next message's header chooses between a call and the answer, or more reasoning.
        answering = encode(closer + format.headers.author + format.headers.answer)
        return encode(closer + format.headers.author) if has_tools else answering, answering

    def _tokens(
        self, job: Job, rendered: Rendered, limit: int
    ) -> tuple[list[int], tuple[int, ...], tuple[int, ...]]:
        """With the prompt's `boundaries` and `last_line`."""
        text = rendered.opening + rendered.prefill
        if job.count_only and not job.echo and is_huge(len(text), limit):
            return self._encoder.encode_in_chunks(text), (), ()
        self._encoder.refuse_if_huge([text], limit)
        cuts = sorted({*rendered.cuts, *rendered.last_line} - {0})
        tokens, counts = self._encoder.encode_with_cuts(text, cuts, job.cache_scope)
        if not tokens:
            raise JobError("invalid_request", "The model's chat template made an empty prompt.", "messages")
        _check_room(job, len(tokens), limit)
        # The last token is never cached: the model must read it to begin its reply.
        before = {0: 0} | {cut: min(count, len(tokens) - 1) for cut, count in zip(cuts, counts, strict=True)}
        boundaries = sorted({before[cut] for cut in rendered.cuts} - {0})
        return tokens, tuple(boundaries), tuple(before[cut] for cut in rendered.last_line)

    def _constraint(self, job: Job, chat: Chat, framing: Framing, rendered: Rendered) -> Constraint | None:
        constraint = self._compiler.constraint(chat, framing, rendered.opening[-_TAIL:], job.cache_scope)
        if constraint and rendered.prefill:
            try:
                for token in self._encoder.encode_continuation(rendered.prefill):
                    constraint.advance(token)
            except JobError:
                message = "The final assistant message does not begin a reply that the schemas allow."
                raise JobError("invalid_request", message, "messages") from None
        return constraint

    def _encode_plainly(self, text: str) -> list[int]:
        return self._encoder.encode_continuation(self._guard.text(text))

    def _framing(self, format: Format, *, taught: bool) -> Framing:
        if format.closer in self._turn_ends and not format.channels:
            format = replace(format, closer="")  # It ends generation, so neither parser nor grammar sees it.
        control_ids = self._vocabulary.control_ids
        markers = "".join(format.markers)
        reasons = bool(format.headers) or any(
            format.reasoning_opener.startswith(text) for text in control_ids
        )
        return Framing(
            format,
            {text: token for text, token in control_ids.items() if text in markers},
            taught,
            reasons or bool(format.reasoning_sign and format.reasoning_sign in self._template.source),
        )


def _check_room(job: Job, length: int, limit: int) -> None:
    if length + (job.max_tokens != 0) > limit and not job.count_only:
        raise JobError.context_overflow(length, limit)

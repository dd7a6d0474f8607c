"""Turns a job's texts into rows of tokens, off the MLX thread, and refuses what does not fit.

A row is a head, a text and a tail. The head holds the special tokens that open a text ("marks"), and a
reranker's query. Only the text is ever truncated, so the marks that a model pools from stay in their places.
"""

from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from inference.jobs import Embed, Job, Rerank
from inference.problems import JobError
from inference.runner.models.checkpoint import Checkpoint, LoadError
from inference.runner.pooling.config import PoolingConfig
from inference.runner.pooling.request import PoolingRequest, TokenRow, place_of, too_long
from inference.runner.prompts.tokens.encoder import CHARACTERS_PER_TOKEN, encodings, prepare_backend
from inference.runner.prompts.tokens.loading import load_tokenizer

TEXTS_AT_ONCE = 64  # The tokenizer's results take about 100 bytes a token until they are dropped.
EDGE_TOKENS = 128  # Cutting a text within a word may change this many tokens before the cut.
MOST_CHARACTERS_PER_TOKEN = 128  # Past this a text counts as too long, though it be all spaces.
# A query must leave this many tokens of each document, or a quarter of a short context. With fewer, documents
# would be scored by their first words, and so all alike.
LEAST_DOCUMENT_TOKENS = 128

# The question that Qwen3-Reranker was trained to answer.
QUESTION_OPENING = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "
    'Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
QUESTION_CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
QUESTION_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"


class Tokens(NamedTuple):
    ids: Sequence[int]  # Of a huge text, only more than can be used.
    length: int  # Of all of it, and then an estimate.


class PoolingTokenizer:
    def __init__(self, checkpoint: Checkpoint, pooling: PoolingConfig) -> None:
        self._pooling = pooling
        self._tokenizer = _load(checkpoint)
        prepare_backend(self._tokenizer)
        is_reranker = checkpoint.kind == "reranker"
        # Qwen3-Reranker is a language model, which is asked a question and answers yes or no.
        self._answers_yes_or_no = is_reranker and pooling.family == "qwen3"
        self.verdicts: list[int] = []  # The tokens for yes and no.
        if self._answers_yes_or_no:
            self._marks = [self._encode([text])[0] for text in (QUESTION_OPENING, "", QUESTION_CLOSING)]
            self.verdicts = [self._tokenizer.token_to_id(word) for word in ("yes", "no")]
            if None in self.verdicts or pooling.verdicts not in ([], self.verdicts):
                raise LoadError('It does not answer "yes" or "no", as Qwen3-Reranker does. Choose that.')
        else:
            self._marks = self._marks_around(["a", "b"] if is_reranker else ["a"])
        # A document that spells out a mark must not be able to end its turn and write its own verdict.
        self._tokenizer.encode_special_tokens = is_reranker

    def read(self, job: Job) -> tuple[PoolingRequest, int]:
        """Also returns the tokens of all the job's texts, whether or not an earlier attempt answered some."""
        assert isinstance(job.input, Embed | Rerank)
        rows = list(self._embedding(job.input) if isinstance(job.input, Embed) else self._ranking(job.input))
        answered = set(job.answered)
        waiting = sorted(
            (row for row in rows if row.index_in_job not in answered), key=lambda row: row.length
        )
        request = PoolingRequest(job, waiting, sum(row.length for row in waiting), len(waiting))
        return request, sum(row.length for row in rows)

    def _embedding(self, given: Embed) -> Iterator[TokenRow]:
        pooling, (opening, closing) = self._pooling, self._marks
        if (given.dimensions or 0) > pooling.width:
            message = (
                f"`dimensions` is {given.dimensions}, and this model gives {pooling.width}. Ask for fewer."
            )
            raise JobError("invalid_request", message, "dimensions")
        limit = min(pooling.max_length, given.truncate_to or pooling.max_length)
        prompt = self._prompt(given.input_type)
        # From its last space on, a prompt may share a token with the text.
        words = prompt.rpartition(" ")[0]
        head, joint = [*opening, *self._encode([words])[0]], prompt[len(words) :]
        if limit <= len(head) + len(closing):
            message = f"{limit} tokens leave no room for a text beside the model's own. Allow more."
            raise JobError("invalid_request", message, "truncate_prompt_tokens")
        texts = [joint + text for text in given.texts if isinstance(text, str)]
        tokenized = self._tokenize(texts, limit, from_end=given.truncate == "start")
        for index, text in enumerate(given.texts):
            if isinstance(text, str):
                yield _row(given, index, head, next(tokenized), closing, limit)
            else:
                yield self._row_of_ids(given, index, text, limit)

    def _row_of_ids(self, given: Embed, index: int, ids: tuple[int, ...], limit: int) -> TokenRow:
        """Nothing is added to token ids, and the marks that they have survive truncation."""
        opening, closing = self._marks
        place, size = f"input[{index}]", self._pooling.model["vocab_size"]
        start = len(opening) if list(ids[: len(opening)]) == opening else 0
        end = len(ids) - (len(closing) if list(ids[start:][-len(closing) :]) == closing else 0)
        # Only the marks tell the model's own ids from another tokenizer's, which would give nonsense.
        is_marked = bool(opening or closing) and (start, len(ids) - end) == (len(opening), len(closing))
        if max(ids) >= size or not (is_marked or given.own_token_ids):
            fault = f"the token id {max(ids)}, and this model's vocabulary has {size}"
            if max(ids) < size:
                fault = "token ids without this model's special tokens, so they may be another tokenizer's"
            message = (
                f"`{place}` holds {fault}. Send text: LangChain's OpenAIEmbeddings does so with "
                "`check_embedding_ctx_length=False`. If the ids are this model's, set `own_token_ids`."
            )
            raise JobError("invalid_request", message, place)
        return _row(given, index, ids[:start], Tokens(ids[start:end], end - start), ids[end:], limit)

    def _ranking(self, given: Rerank) -> Iterator[TokenRow]:
        limit, (opening, between, closing) = self._pooling.max_length, self._marks
        query, documents = given.query, list(given.texts)
        if self._answers_yes_or_no:
            query = f"<Instruct>: {given.instruction or QUESTION_INSTRUCTION}\n<Query>: {query}\n<Document>:"
            documents = [f" {document}" for document in documents]
        elif given.instruction:
            raise JobError(
                "invalid_request", "This model takes no `instruction`. Leave it out.", "instruction"
            )
        asked = next(self._tokenize([query], limit))
        if (length := len(opening) + asked.length + len(between) + len(closing)) >= limit:
            raise too_long("query", length, limit, "That leaves no room for a document. Shorten it.")
        head = [*opening, *asked.ids, *between]
        least = min(LEAST_DOCUMENT_TOKENS, limit // 4, given.truncate_to or limit)
        if given.truncate_to:
            limit = min(limit, length + given.truncate_to)
        for index, tokens in enumerate(self._tokenize(documents, limit, from_end=given.truncate == "start")):
            if limit - length < (needed := min(least, tokens.length)):
                hint = f"That leaves {limit - length} for `documents[{index}]`, which needs {needed}."
                raise too_long("query", length, limit, f"{hint} Shorten the query.")
            yield _row(given, index, head, tokens, closing, limit)

    def _prompt(self, input_type: str | None) -> str:
        """A model that was trained without a prompt for queries or documents gets none."""
        prompts = self._pooling.prompts
        if input_type is None:
            return self._pooling.default_prompt
        if input_type in prompts:
            return prompts[input_type]
        if input_type.lower() in ("query", "search_query"):
            return prompts.get("query", "")
        if input_type.lower() in ("document", "search_document", "passage"):
            return prompts.get("document") or prompts.get("passage", "")
        names = ", ".join(sorted({"query", "document", *prompts}))
        raise JobError("invalid_request", f"This model's `input_type` is one of {names}.", "input_type")

    def _tokenize(self, texts: list[str], limit: int, *, from_end: bool = False) -> Iterator[Tokens]:
        """Reads no more of a text than it takes to pass the limit."""

        def cut(text: str, size: int) -> str:
            return text[-size:] if from_end else text[:size]

        enough = limit + EDGE_TOKENS
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            some = texts[start : start + TEXTS_AT_ONCE]
            first_cuts = self._encode([cut(text, CHARACTERS_PER_TOKEN * enough) for text in some])
            for text, ids in zip(some, first_cuts, strict=True):
                size = CHARACTERS_PER_TOKEN * enough
                while size < min(len(text), MOST_CHARACTERS_PER_TOKEN * enough) and len(ids) <= enough:
                    size *= 4
                    (ids,) = self._encode([cut(text, size)])
                is_whole = size >= len(text)
                yield Tokens(ids, len(ids) if is_whole else max(len(ids), enough) * len(text) // size)

    def _encode(self, texts: list[str]) -> list[list[int]]:
        if self._pooling.lower_case:
            texts = [text.lower() for text in texts]
        return [each.ids for each in encodings(self._tokenizer, texts)]

    def _marks_around(self, texts: list[str]) -> list[list[int]]:
        """What the tokenizer puts before, between and after one text or a pair."""
        encoding = self._tokenizer.encode(*texts)
        marks: list[list[int]] = [[] for _ in range(len(texts) + 1)]
        place = 0
        for token, text in zip(encoding.ids, encoding.sequence_ids, strict=True):
            if text is None:
                marks[place].append(token)
            else:
                place = text + 1
        return marks


def _load(checkpoint: Checkpoint) -> Any:
    folder = checkpoint.folder
    if not (folder / "tokenizer_config.json").exists():
        # transformers would put its defaults over this file's rules, such as lower case for any BERT.
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = load_tokenizer(folder, trusted=checkpoint.spec.trust_remote_code)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise LoadError("It has no tokenizer.json, which embedding models and rerankers need.")
    return tokenizer.backend_tokenizer


def _row(
    given: Embed | Rerank, index: int, head: Sequence[int], text: Tokens, tail: Sequence[int], limit: int
) -> TokenRow:
    marks, ids = len(head) + len(tail), text.ids
    room = limit - marks
    place = place_of(given, index)
    if truncated := text.length > room:
        if given.truncate == "none":
            hint = 'Split it, or send `"truncate": true` to cut it short.'
            raise too_long(place, marks + text.length, limit, hint)
        ids = ids[:room] if given.truncate == "end" else ids[-room:]
    if not marks + len(ids):
        raise JobError(
            "invalid_request", f"`{place}` holds nothing that the model reads. Leave it out.", place
        )
    return TokenRow(index, (head, array("i", ids), tail), marks + len(ids), truncated)

"""Each request is a job that only echoes its prompt, so it waits for the tokenizer and not the weights."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from hosting.accounts.callers import Caller
from hosting.core.errors import invalid, unsupported
from hosting.dialects.chat.reader import ChatDialect
from hosting.dialects.pooled import NO_SAMPLING, WholeWriter
from hosting.dialects.tokenizer import shapes
from hosting.gateway.dialect import Dialect, Json, ValidRequest
from hosting.gateway.lookup import text_models
from hosting.gateway.reply import Reply
from hosting.transport.bodies import validate
from inference.events import Echo
from inference.jobs import Chat, Input, RawPrompt


class _EchoWriter(WholeWriter):
    def __init__(self, reply: Reply, answer: Callable[[Echo], Struct]) -> None:
        super().__init__(reply)
        self._answer = answer

    def whole(self) -> Struct:
        assert self.reply.echo
        return self._answer(self.reply.echo)


class TokenizeDialect(Dialect):
    name = "tokenize"
    id_prefix = "tokenize_"

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = validate(body, shapes.TokenizeRequest)
        if (request.prompt is None) == (request.messages is None):
            raise invalid("prompt", "Send either `prompt` or `messages`.")

        def answer(echo: Echo) -> shapes.Tokenized:
            pieces = list(echo.pieces) if request.return_token_strs else None
            return shapes.Tokenized(len(echo.tokens), echo.context_length, list(echo.tokens), pieces)

        model = _model(request, caller)
        if request.prompt is not None:
            prompt = RawPrompt(request.prompt, special_tokens=request.add_special_tokens is not False)
            return _echoing(model, prompt, answer)
        if request.add_special_tokens:
            raise unsupported("add_special_tokens", "With `messages`, the template writes them. Remove it.")
        chat = ChatDialect().read(body | {"model": model, "add_generation_prompt": None}, caller).input
        assert isinstance(chat, Chat)
        return _echoing(
            model, replace(chat, generation_prompt=request.add_generation_prompt is not False), answer
        )


class DetokenizeDialect(Dialect):
    name = "detokenize"
    id_prefix = TokenizeDialect.id_prefix
    params = {"prompt": "tokens", "messages": "tokens"}

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        request = validate(body, shapes.DetokenizeRequest)
        prompt = RawPrompt(tuple(request.tokens))
        return _echoing(_model(request, caller), prompt, lambda echo: shapes.Detokenized(echo.text))


class TokenizerInfoDialect(Dialect):
    name = TokenizeDialect.name
    id_prefix = TokenizeDialect.id_prefix

    def read(self, body: Json, caller: Caller) -> ValidRequest:
        def answer(echo: Echo) -> shapes.TokenizerInfo:
            return shapes.TokenizerInfo(*map(echo.special_tokens.get, shapes.TokenizerInfo.__struct_fields__))

        return _echoing(_model(validate(body, shapes.ForModel), caller), RawPrompt(()), answer)


def _echoing(model: str, prompt: Input, answer: Callable[[Echo], Struct]) -> ValidRequest:
    writer = partial(_EchoWriter, answer=answer)
    return ValidRequest(
        model=model, input=prompt, sampling=NO_SAMPLING, writer=writer, count_only=True, echo=True
    )


def _model(request: shapes.ForModel, caller: Caller) -> str:
    """vLLM serves one model, so its clients name none."""
    if request.model:
        return request.model
    names = text_models(caller)
    if len(names) != 1:
        message = (
            f"`model` is required, since you may use {len(names)}. Name one, or use a key that has only one."
        )
        raise invalid("model", message)
    return names[0]

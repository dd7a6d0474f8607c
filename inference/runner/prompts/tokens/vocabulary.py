"""What a tokenizer's tokens stand for: their bytes, and which of them are not ordinary text."""

import codecs
import re
from pathlib import Path
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

from inference.runner.prompts.tokens.loading import read_settings

# These end a turn wherever they exist, but some checkpoints do not list them.
TURN_ENDS = ("<|call|>", "<|return|>", "<|tool_response>", "<start_function_response>", "<|observation|>")
# These do so in the models whose template writes them.
TEMPLATE_TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<turn|>")

_BYTE_OF_LETTER: dict[str, bytes] = {letter: bytes([byte]) for byte, letter in bytes_to_unicode().items()}
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_BRACKETED = re.compile(r"[<\[\]◁].*[>\[\]▷]", re.DOTALL)
_HTML_TAG = re.compile(
    r"</?(a|b|i|s|u|em|h[1-6]|t[dhr]|[ou]l|li|su[bp]|div|img|span|code|html|body|table|thead|tbody|tfoot"
    r"|strong|caption|blockquote)>"
)


class Vocabulary:
    def __init__(self, tokenizer: Any, template: str) -> None:
        self.ids: dict[str, int] = tokenizer.get_vocab()
        added = tokenizer.added_tokens_decoder
        self._added: dict[int, str] = {token: entry.content for token, entry in added.items()}
        self.ids |= {text: token for token, text in self._added.items()}
        self._pieces: dict[int, str] = {token: piece for piece, token in self.ids.items()}
        self._bytes: dict[int, bytes] = {}
        self.size = max(self._pieces) + 1
        self.is_byte_level = "Ġ" in "".join(tokenizer.tokenize("a b"))
        self.added_ids = {text: token for token, text in self._added.items()}
        self.control_ids = {
            entry.content: token
            for token, entry in added.items()
            if entry.content.strip() and (entry.special or _is_marker(entry.content, template))
        }
        # Tokenizers built on tiktoken match reserved tokens that they do not list as added.
        self.control_ids |= {text: token for text, token in self.ids.items() if text.startswith("<|reserved")}

    def token_bytes(self, token: int) -> bytes:
        """Empty for the ids that only pad a model's output layer."""
        known = self._bytes.get(token)
        if known is None:
            known = self._bytes[token] = self._spell(token)
        return known

    def piece(self, token: int) -> str:
        return self._pieces.get(token, "")

    def _spell(self, token: int) -> bytes:
        piece = self.piece(token)
        if token in self._added and (self.is_byte_level or piece in self.control_ids):
            return piece.encode()
        if self.is_byte_level:
            return b"".join(_BYTE_OF_LETTER.get(letter) or letter.encode() for letter in piece)
        if byte := _BYTE_TOKEN.fullmatch(piece):
            return bytes.fromhex(byte[1])
        return piece.replace("▁", " ").encode()


class Detokenizer:
    """Turns one reply's tokens into text, holding back only the bytes of an unfinished character."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._token_bytes = vocabulary.token_bytes
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def push(self, token: int) -> str:
        return self._decoder.decode(self._token_bytes(token))

    @property
    def is_whole(self) -> bool:
        return not self._decoder.getstate()[0]

    def flush(self) -> str:
        return self._decoder.decode(b"", final=True)


def find_eos_ids(folder: Path, tokenizer: Any, vocabulary: Vocabulary, template: str) -> frozenset[int]:
    config, generation = (read_settings(folder / name) for name in ("config.json", "generation_config.json"))
    listed = [each.get("eos_token_id") for each in (config, config.get("text_config") or {}, generation)]
    ends = [*TURN_ENDS, *(text for text in TEMPLATE_TURN_ENDS if text in template)]
    found = [tokenizer.eos_token_id, *map(vocabulary.added_ids.get, ends)]
    for entry in listed:
        found += entry if isinstance(entry, list) else [entry]
    return frozenset(token for token in found if isinstance(token, int) and 0 <= token < vocabulary.size)


def _is_marker(text: str, template: str) -> bool:
    """Tells markup from the words and runs of punctuation that some vocabularies add."""
    if _BYTE_TOKEN.fullmatch(text):
        return False
    if _BRACKETED.fullmatch(text) and any(map(str.isalpha, text)):
        # Gemma adds HTML tags as ordinary text.
        return text in template or not _HTML_TAG.fullmatch(text)
    return text in template and any(map(str.isalpha, text)) and not text.strip(" ▁").isalnum()

"""Small tokenizers of the kinds that the scripted checkpoints do not have."""

import json

from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROLS = ["<|im_start|>", "<|im_end|>", "<think>", "</think>"]
KINDS = ["prefix in the normalizer", "prefix on the first piece", "prefix on every piece", "python"]

IN_PYTHON = """
from transformers import PreTrainedTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

LETTERS = bytes_to_unicode()
IDS = {letter: byte for byte, letter in LETTERS.items()}


class ByteTokenizer(PreTrainedTokenizer):
    vocab_size = 256

    def get_vocab(self):
        return IDS | self.added_tokens_encoder

    def _tokenize(self, text):
        return [LETTERS[byte] for byte in text.encode()]

    def _convert_token_to_id(self, token):
        return IDS.get(token)

    def _convert_id_to_token(self, index):
        return LETTERS[index]
"""


def build(folder, kind, *, added=(), **config):
    config = {"eos_token": "<|im_end|>", "chat_template": CHATML} | config
    if kind == "python":
        (folder / "tokenization.py").write_text(IN_PYTHON)
        tokens = {
            256 + n: {"content": text, "special": "|" in text} for n, text in enumerate([*CONTROLS, *added])
        }
        config |= {
            "auto_map": {"AutoTokenizer": ["tokenization.ByteTokenizer", None]},
            "added_tokens_decoder": tokens,
        }
    else:
        _sentencepiece(kind, added).save(str(folder / "tokenizer.json"))
        config |= {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def _sentencepiece(kind, added):
    merges = [("▁", "a"), ("▁", "b"), ("H", "i"), ("▁", "Hi")]
    pieces = [
        *(f"<0x{byte:02X}>" for byte in range(256)),
        "▁",
        *map(chr, range(33, 127)),
        *map("".join, merges),
    ]
    tokenizer = Tokenizer(
        models.BPE({piece: n for n, piece in enumerate(pieces)}, merges, byte_fallback=True)
    )
    if kind == "prefix in the normalizer":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        scheme = "first" if kind == "prefix on the first piece" else "always"
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.add_tokens(
        [AddedToken(text, special="|" in text, normalized=False) for text in [*CONTROLS, *added]]
    )
    return tokenizer

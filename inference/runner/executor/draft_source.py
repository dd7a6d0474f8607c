"""Finds out what `--draft` names, and refuses one that does not go with the model before weights are read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]
from mlx.utils import tree_flatten
from mlx_lm.utils import load_model

from inference.jobs import ModelSpec
from inference.kinds import POOLING_KINDS
from inference.runner.executor.draft_networks import DraftHead, DraftModel
from inference.runner.executor.model import Model
from inference.runner.models import head
from inference.runner.models.checkpoint import Checkpoint, LoadError, naming_damage
from inference.runner.models.device import is_device_error
from inference.runner.models.weights import WeightsPlan, materialise
from inference.runner.prompts.tokens.loading import load_tokenizer

HEAD_SIZES = ("hidden_size", "vocab_size", "num_attention_heads", "num_key_value_heads", "num_experts")
OTHER_HEADS = ("mtp", "eagle", "dflash", "dspark", "assistant")  # In their model types or architectures.


class Mismatch(Exception):
    """Says how a draft differs from what the model needs."""


@dataclass(frozen=True)
class DraftSource:
    checkpoint: Checkpoint
    network: Any  # Its weights are yet to be read.

    @classmethod
    def open(cls, model: Checkpoint, progress: type[tqdm] | None = None) -> Self | None:
        if not model.spec.draft:
            return None
        # The admin's trust was given to the model's code, and to no other.
        draft = Checkpoint.fetch(ModelSpec(model.spec.name, model.spec.draft), progress)
        with _naming(draft):
            return cls(draft, _load_head(draft, model) or _load_model(draft, model))

    def weights_bytes(self, *, widened: bool) -> int:
        arrays = dict(tree_flatten(self.network.parameters(), destination={})).values()
        return sum(each.nbytes * (2 if widened and each.itemsize == 2 else 1) for each in arrays)

    def add_to(self, model: Model, plan: WeightsPlan, budget: int) -> None:
        with _naming(self.checkpoint):
            if not model.can_feed_several:
                raise Mismatch("the model's architecture cannot check several tokens in a batch")
            materialise(self.network, plan, budget)
            if isinstance(self.network, head.Head):
                model.add_draft(DraftHead(self.network, model.network))
            elif (small := Model(self.network)).grouped and small.can_feed_several:
                model.add_draft(DraftModel(small.grouped))
            else:
                raise Mismatch("its architecture cannot read several tokens in a batch")


def _load_head(draft: Checkpoint, model: Checkpoint) -> head.Head | None:
    """None if it is a whole model. A smaller one of the family is that, although it has a head of its own."""
    ours, theirs = _config(draft), _config(model)
    kind, is_itself = ours.get("model_type"), draft.folder == model.folder
    differences = [
        f"its {size} is {ours.get(size) or 0}, and the model's is {theirs.get(size) or 0}"
        for size in HEAD_SIZES
        if (ours.get(size) or 0) != (theirs.get(size) or 0)
    ]
    if kind == head.SEPARATE_TYPE:
        if theirs.get("model_type") not in head.MODEL_TYPES:
            raise Mismatch(f"it is a head for Qwen3.5 or Qwen3-Next, and the model is {theirs['model_type']}")
        if differences:
            raise Mismatch(differences[0])
        return head.load_head(draft.folder, kind)
    is_family = kind in head.MODEL_TYPES and theirs.get("model_type") in head.MODEL_TYPES
    if is_family and not differences and head.has_head(draft.folder):
        return head.load_head(draft.folder, str(kind))
    if is_itself and is_family and ours.get("mtp_num_hidden_layers"):
        raise Mismatch("it is the model itself, and has no mtp.* weights, which conversions leave out")
    names = f"{kind} {ours.get('architectures')}".lower()
    if any(name in names for name in OTHER_HEADS) or (is_itself and ours.get("num_nextn_predict_layers")):
        raise Mismatch(f"Russet runs the heads of Qwen3.5 and Qwen3-Next, and this one is of type {kind}")
    return None


def _load_model(draft: Checkpoint, model: Checkpoint) -> Any:
    if draft.kind in POOLING_KINDS:
        raise Mismatch(f"it is a model of the kind {draft.kind}, which writes no text")
    ours, theirs = _vocabulary(draft), _vocabulary(model)
    if ours != theirs:
        token = min(token for token, _ in ours.items() ^ theirs.items())
        mine, other = (repr(each[token]) if token in each else "missing" for each in (ours, theirs))
        raise Mismatch(
            f"its vocabulary of {len(ours):,} tokens is not the model's of {len(theirs):,}. "
            f"Token {token} is {mine} in the draft, and {other} in the model"
        )
    width, needed = _config(draft).get("vocab_size"), min(_config(model).get("vocab_size", 0), len(theirs))
    if width and width < needed:
        raise Mismatch(f"its vocab_size is {width}, and the model's vocabulary has {needed} tokens")
    # Past their stated length, rotary positions only guess worse. A table of positions has no more.
    if "n_positions" in _config(draft) and draft.context_length < model.context_length:
        raise Mismatch(f"its n_positions is {draft.context_length}, below the model's context length")
    return load_model(draft.folder, lazy=True)[0]


def _config(checkpoint: Checkpoint) -> dict[str, Any]:
    config = json.loads((checkpoint.folder / "config.json").read_bytes())
    return {**config, **(config.get("text_config") or {}), "model_type": config.get("model_type")}


def _vocabulary(checkpoint: Checkpoint) -> dict[int, str]:
    tokenizer = load_tokenizer(checkpoint.folder, trusted=checkpoint.spec.trust_remote_code)
    return {token: text for text, token in tokenizer.get_vocab().items()}


@contextmanager
def _naming(draft: Checkpoint) -> Iterator[None]:
    """Whatever fails, the admin must learn that it was the draft, and not the model."""
    try:
        with naming_damage(draft.folder):
            yield
    except Exception as error:
        if is_device_error(error):
            raise
        why = " ".join(str(error).split())[:240].rstrip(".")
        raise LoadError(
            f"The draft {draft.spec.source} does not suit {draft.spec.name}: {why}. "
            "Choose another, or register the model with --draft ''."
        ) from error

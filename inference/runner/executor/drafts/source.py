"""Finds a model's draft, and refuses one that does not go with the model before any weights are read.

A draft that the admin has named must load, or the model does not. A head that the checkpoint carries is used
unasked, so whatever is wrong with it, the model is served without it and the log says why.
"""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, Self

from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]
from mlx_lm.utils import load_model

from inference.jobs import NO_DRAFT, ModelSpec
from inference.kinds import SINGLE_PURPOSE_KINDS
from inference.runner.cache import kv
from inference.runner.cache.footprint import amount
from inference.runner.executor.drafts.assistant import Assistant
from inference.runner.executor.drafts.blocks import Blocks
from inference.runner.executor.drafts.network import DraftNetwork, Target
from inference.runner.executor.drafts.stepwise import Eagle, Head, SmallModel
from inference.runner.executor.model import Model
from inference.runner.models import head
from inference.runner.models.checkpoint import Checkpoint, LoadError, naming_damage
from inference.runner.models.device import is_device_error
from inference.runner.models.weights import WeightsPlan, materialise
from inference.runner.prompts.tokens.loading import load_tokenizer

logger = logging.getLogger(__name__)

# The types of the heads that can be run, as mlx-vlm names them, and of the models that they belong to.
HEADS = {
    head.SEPARATE_TYPE: head.MODEL_TYPES,
    "glm4_moe_lite_mtp": ("glm4_moe_lite",),
    "nemotron_h_mtp": ("nemotron_h",),
    "mellum_mtp": ("mellum",),
    "bailing_hybrid_mtp": ("bailing_hybrid",),
}
BLOCKS = ("qwen3_dflash", "gemma4_dflash", "dflash2", "dspark", "gemma4_dspark")
ASSISTANTS = ("gemma4_assistant", "gemma4_unified_assistant")
HEAD_SIZES = ("hidden_size", "vocab_size", "num_attention_heads", "num_key_value_heads", "num_experts")
DRAFTER_NAMES = ("mtp", "eagle", "dflash", "dspark", "assistant")  # One is in any trained drafter's type.

Config = dict[str, Any]
Loaded = tuple[Any, Callable[[Model], DraftNetwork]]


class Mismatch(Exception):
    """Says how a draft differs from what the model needs."""


@dataclass(frozen=True)
class DraftSource:
    checkpoint: Checkpoint
    network: Any  # Its weights are yet to be read.
    adapt: Callable[[Model], DraftNetwork]
    is_optional: bool  # Nobody asked for it.

    @classmethod
    def open(cls, model: Checkpoint, progress: type[tqdm] | None = None) -> Self | None:
        named = model.spec.draft
        if named == NO_DRAFT:
            return None
        # The admin's trust was given to the model's code, and to no other.
        draft = (
            Checkpoint.fetch(ModelSpec(model.spec.name, named), progress, is_draft=True) if named else model
        )
        with _naming(draft, is_optional=not named):
            if named or head.carried_by(model.folder):
                return cls(draft, *_load(draft, model), is_optional=not named)
        return None

    def weights_bytes(self, *, widened: bool) -> int:
        return head.widened_bytes(kv.arrays_in(self.network.parameters()), widened=widened)

    def reserve(self, wait_for_room: Callable[[int], None], plan: WeightsPlan, spare: int) -> bool:
        """`spare` is what the model alone leaves of the budget. Returns whether the draft is to be used."""
        size = self.weights_bytes(widened=plan.widened)
        if not self.is_optional:
            wait_for_room(size)
            return True
        with _naming(self.checkpoint, is_optional=True):
            if 2 * size > spare:  # Requests need the rest for their KV.
                left = amount(max(spare, 0))
                raise Mismatch(f"it needs {amount(size)}, over half of the {left} that the model leaves")
            wait_for_room(size)
            return True
        return False

    def add_to(self, model: Model, plan: WeightsPlan, budget: int) -> None:
        with _naming(self.checkpoint, is_optional=self.is_optional):
            if not model.can_feed_several:
                raise Mismatch("the model's architecture cannot check several tokens in a batch")
            materialise(self.network, plan, budget)
            model.add_draft(self.adapt(model), self.weights_bytes(widened=False))


def _load(draft: Checkpoint, model: Checkpoint) -> Loaded:
    ours, theirs = _config(draft), _config(model)
    kind, is_itself = ours["model_type"], draft.folder == model.folder
    if kind in HEADS:
        if theirs["model_type"] not in HEADS[kind]:
            raise Mismatch(f"it is a head for {HEADS[kind][0]}, and the model is {theirs['model_type']}")
        _compare({size: ours.get(size) for size in HEAD_SIZES}, theirs)
        return _load_head(draft, theirs)
    # A smaller model of the family is a whole model, although it has a head of its own.
    is_family = any(kind in family and theirs["model_type"] in family for family in HEADS.values())
    is_alike = is_family and all(ours.get(size) == theirs.get(size) for size in HEAD_SIZES)
    if is_alike and head.carried_by(draft.folder):
        return _load_head(draft, theirs)
    if is_itself and head.carried_by(draft.folder):
        raise Mismatch(f"Russet cannot run the head of a model of type {kind}")
    if is_itself and (ours.get("mtp_num_hidden_layers") or ours.get("num_nextn_predict_layers")):
        raise Mismatch("it is the model itself, and lacks its head's weights, which conversions leave out")
    names = f"{kind} {ours.get('architectures')} {ours.get('speculators_model_type')}".lower()
    if "dflash_config" in ours or any(name in names for name in DRAFTER_NAMES):
        return _load_drafter(draft, theirs)
    network = _load_model(draft, model)
    return network, partial(_adapt_model, network)


def _load_head(draft: Checkpoint, theirs: Config) -> Loaded:
    if theirs["model_type"] in head.MODEL_TYPES:
        network: Any = head.load_head(draft.folder, _config(draft)["model_type"])
    else:
        network = _drafters().load_head(draft.folder)
    return network, partial(_adapt_head, Head, network, theirs["hidden_size"])


def _load_drafter(draft: Checkpoint, theirs: Config) -> Loaded:
    drafters, depth = _drafters(), theirs.get("num_hidden_layers") or len(theirs["layers_block_type"])
    kind = drafters.drafter_type(draft.folder)
    if kind == "eagle3":
        network = drafters.load_eagle(draft.folder, depth)
        config, width = network.drafter.config, network.drafter.target_vocab_size
        _compare({"hidden_size": config.target_hidden_size, "vocab_size": width}, theirs)
        _check_layers(config.capture_layer_ids, depth)
        return network, partial(_adapt_head, Eagle, network, theirs["hidden_size"])
    if kind in BLOCKS:
        network = drafters.load_drafter(draft.folder)
        config = network.config
        stated_depth = _config(draft).get("num_target_layers", depth)
        sizes = {"hidden_size": config.hidden_size, "vocab_size": config.vocab_size}
        _compare(sizes | {"num_hidden_layers": stated_depth}, theirs | {"num_hidden_layers": depth})
        _check_layers(config.target_layer_ids, depth)
        return network, lambda model: Blocks(network, Target(model.network))
    if kind in ASSISTANTS:
        if not theirs["model_type"].startswith("gemma4"):
            raise Mismatch(f"it is an assistant for gemma4, and the model is {theirs['model_type']}")
        network = drafters.load_drafter(draft.folder)
        config = network.config
        sizes = {"hidden_size": config.backbone_hidden_size, "vocab_size": config.text_config.vocab_size}
        _compare(sizes, theirs)
        return network, lambda model: Assistant(network, Target(model.network))
    if "eagle" in str(_config(draft).get("architectures")).lower():
        raise Mismatch(
            "Russet runs EAGLE-3 in the format of the library `speculators`, and this is in another"
        )
    raise Mismatch(f"Russet has no way to run a drafter of type {kind} with this model")


def _drafters() -> Any:
    if not find_spec("mlx_vlm"):
        raise Mismatch("it needs the extra russet[full], which `make install` adds")
    from inference.runner.models import drafters

    return drafters


def _adapt_head(kind: type[Head], network: Any, width: int, model: Model) -> Head:
    return kind(network, Target(model.network), width, can_trim=model.can_always_trim)


def _adapt_model(network: Any, model: Model) -> SmallModel:
    if (small := Model(network)).grouped and small.can_feed_several:
        return SmallModel(small.grouped)
    raise Mismatch("its architecture cannot read several tokens in a batch")


def _compare(sizes: Config, theirs: Config) -> None:
    for name, size in sizes.items():
        if (size or 0) != (theirs.get(name) or 0):
            raise Mismatch(f"it is for a model whose {name} is {size or 0}, not {theirs.get(name) or 0}")


def _check_layers(watched: list[int], depth: int) -> None:
    if max(watched) >= depth:
        raise Mismatch(f"it reads layer {max(watched)}, and the model has {depth} layers")


def _load_model(draft: Checkpoint, model: Checkpoint) -> Any:
    if draft.kind in SINGLE_PURPOSE_KINDS:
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
def _naming(draft: Checkpoint, *, is_optional: bool) -> Iterator[None]:
    """Whatever fails, the admin must learn that it was the draft, and not the model."""
    try:
        with naming_damage(draft.folder):
            yield
    except Exception as error:
        if is_device_error(error):
            raise
        why = " ".join(str(error).split())[:240].rstrip(".")
        if not is_optional:
            raise LoadError(
                f"The draft {draft.spec.source} does not suit {draft.spec.name}: {why}. "
                "Choose another, or register the model with --draft ''."
            ) from error
        logger.warning("%s is served without the head that its checkpoint carries: %s.", draft.spec.name, why)

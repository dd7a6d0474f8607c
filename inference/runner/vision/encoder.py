"""mlx-vlm's half of a vision model: from a picture to embeddings, a layer at a time."""

import functools
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any, NamedTuple

import mlx.core as mx
import numpy as np
from mlx.nn.layers.base import Module
from mlx.nn.layers.containers import Sequential
from mlx.utils import tree_map

from inference.jobs import Picture
from inference.runner.cache import kv
from inference.runner.fusion.taps import tapped
from inference.runner.models.checkpoint import Checkpoint
from inference.runner.models.device import is_device_error
from inference.runner.models.weights import on_cpu
from inference.runner.prompts.pictures.layout import PictureLayout
from inference.runner.prompts.pictures.marks import Pictures, cannot_see

if TYPE_CHECKING:
    from inference.runner.prompts.pictures.processor import Inputs, Processor

EMBEDDINGS = ("embed_tokens", "tok_embeddings", "wte")
# A model that needs one of these takes its pictures in some other way than as embeddings in the prompt.
UNSUPPORTED = ("cross_attention_states", "decoder_inputs_embeds", "attention_mask_4d", "pos_hw")
UNSUPPORTED_MASKS = ("molmo2",)  # It needs a mask of its own too, which mlx-vlm leaves out.
GROUPED_CACHES = {"KVCache", "RotatingKVCache", "ArraysCache"}
POLL_SECONDS = 0.002
# The largest picture has about this many patches, and a layer holds about three rows of its MLP for each.
WORKSPACE_ROWS = 3 * 16_384


class Encoded(NamedTuple):
    """Each array has a row for each token of the picture's layout."""

    tokens: mx.array
    embeddings: mx.array  # As the network's own table would give them.
    deepstack: list[mx.array]  # To be added after its first layers.


class Encoding:
    """One picture on its way. Any prompt may advance it, so an error is kept for the prompt that owns it."""

    def __init__(self, steps: Iterator[Encoded | None]) -> None:
        self._steps = steps
        self.outcome: Encoded | Exception | None = None

    def advance(self) -> None:
        try:
            self.outcome = next(self._steps)
        except Exception as error:
            if is_device_error(error):
                raise
            self.outcome = error
        if self.outcome is not None:
            self._steps = iter(())  # Frees the pixels.


class Encoder:
    def __init__(self, model: Any, processor: "Processor") -> None:
        """`model` is mlx-vlm's, loaded lazily. Nothing here reads its weights."""
        self.language_model = model["language_model"]
        self.image_token = processor.image_token
        self.tower = Module()
        for name, part in model.items():
            if isinstance(part, Module) and name != "language_model" and "audio" not in name:
                self.tower[name] = part
        stated = getattr(model.config.text_config, "use_bidirectional_attention", None)
        # Whether a picture's tokens also attend to its later ones. Gemma 3's do so in every layer, and
        # Gemma 4's only in those with a sliding window, although mlx-vlm lets them in all.
        self.is_bidirectional_globally = model.config.model_type == "gemma3"
        self.is_bidirectional = self.is_bidirectional_globally or stated == "vision"
        self.has_grid = hasattr(self.language_model, "get_rope_index")
        self.positions = functools.lru_cache(256)(self._positions)
        self._model = model
        self._processor = processor
        self._scale = 1.0
        self._thread = ThreadPoolExecutor(1, "pictures")
        self._current: weakref.ref[Encoding] | None = None
        self._table = embedding_table(self.language_model)
        if model.config.model_type in UNSUPPORTED_MASKS:
            raise NotImplementedError("The tokens of all its pictures would have to see each other.")
        # A trial, so that a model that cannot see fails to load, and not at its first picture.
        layout, inputs = processor.sample()
        self._graph(inputs)
        model.get_input_embeddings(mx.array([[1]]))
        if self.has_grid:
            self.positions(layout)
            kinds = {type(layer).__name__ for layer in getattr(self.language_model, "make_cache", list)()}
            if unknown := kinds - GROUPED_CACHES:
                raise NotImplementedError(f"Positions cannot be shifted in a {min(unknown)}.")

    @classmethod
    def open(cls, checkpoint: Checkpoint, pictures: Pictures) -> "Encoder | None":
        """None for a model of another kind."""
        if not pictures.processor:
            return None
        from mlx_vlm.utils import load_model

        try:
            model = load_model(
                checkpoint.folder, lazy=True, trust_remote_code=checkpoint.spec.trust_remote_code
            )
            return cls(model, pictures.processor)
        except Exception as error:
            if is_device_error(error):
                raise
            raise cannot_see("Its vision encoder", error) from error

    @functools.cached_property
    def axis_of_frequency(self) -> mx.array:
        """Which of time, height and width turns each pair of a head's values."""
        attentions = (part for part in self.language_model.modules() if hasattr(part, "rotary_emb"))
        axes: mx.array = next(attentions).rotary_emb.position_selector
        return axes

    @property
    def bytes(self) -> int:
        return kv.array_bytes(self.tower.parameters()) + self.workspace_bytes

    @property
    def workspace_bytes(self) -> int:
        """An estimate of what encoding one picture takes."""
        width = getattr(self._model.config.vision_config, "intermediate_size", None) or 4096
        return WORKSPACE_ROWS * width * (4 if on_cpu() else 2)

    def serve(self, network: Any) -> None:
        """Shares the network's table of embeddings, which would otherwise be in memory twice."""
        ours = embedding_table(network)
        self._table.update(ours.parameters())
        # Some models scale embeddings before the pictures go in, and their network does so again.
        tokens = mx.arange(1, 17)[None]
        theirs = self._model.get_input_embeddings(tokens).inputs_embeds
        norms = [float(mx.linalg.norm(each.astype(mx.float32))) for each in (ours(tokens), theirs)]
        self._scale = norms[0] / norms[1] if all(norms) else 1.0

    def begin(self, picture: Picture) -> Encoding | None:
        """One picture is encoded at a time, which bounds the memory. None: a step went to another's."""
        current = self._current and self._current()
        if current and current.outcome is None:
            current.advance()
            return None
        encoding = Encoding(self._steps(picture))
        self._current = weakref.ref(encoding)  # If its prompt is cancelled, it is gone.
        return encoding

    def _steps(self, picture: Picture) -> Iterator[Encoded | None]:
        """Each is short, so that running replies keep moving."""
        inputs = self._thread.submit(self._processor.inputs, picture)
        while not wait([inputs], POLL_SECONDS).done:
            yield None
        encoded, layers = self._graph(inputs.result())
        del inputs
        while layers:
            mx.eval(layers.pop(0))
            yield None
        mx.eval(tuple(encoded))
        yield encoded

    def _graph(self, inputs: "Inputs") -> tuple[Encoded, list[Any]]:
        """Not yet evaluated, with the output of each of the tower's layers."""
        layers: list[Any] = []

        def note(call: Any, *arguments: Any, **options: Any) -> Any:
            layers.append(output := call(*arguments, **options))
            return output

        arrays = tree_map(lambda value: mx.array(value) if isinstance(value, np.ndarray) else value, inputs)
        tokens, pixels = arrays.pop("input_ids"), arrays.pop("pixel_values")
        with tapped((layer, note) for layer in stacked_layers(self.tower)):
            features = self._model.get_input_embeddings(tokens, pixels, **arrays)
        if needed := [name for name in UNSUPPORTED if getattr(features, name, None) is not None]:
            raise NotImplementedError(f"The model needs {needed[0]}.")
        is_picture = tokens[0] == self.image_token
        rows = mx.maximum(mx.cumsum(is_picture.astype(mx.int32)) - 1, 0)
        deepstack = features.deepstack_visual_embeds
        added = [each[rows] * is_picture[:, None] for each in (() if deepstack is None else deepstack)]
        if features.per_layer_inputs is not None:  # Gemma looks these up by token, and by 0 for a picture.
            tokens = mx.where(is_picture, 0, tokens)
        return Encoded(tokens[0], features.inputs_embeds[0] * self._scale, added), layers

    def _positions(self, layout: PictureLayout) -> np.ndarray[Any, Any]:
        """For each axis and token, counted from the picture's first."""
        grid, _ = self.language_model.get_rope_index(mx.array([layout.tokens]), mx.array([layout.grid]))
        return np.array(grid[:, 0])


def embedding_table(network: Any) -> Any:
    return next(part for name, part in network.named_modules() if name.rpartition(".")[2] in EMBEDDINGS)


def stacked_layers(network: Any) -> list[Any]:
    return [
        layer
        for part in network.modules()
        for name in ("layers", "blocks")
        if isinstance(part.get(name), list) and not isinstance(part, Sequential)
        for layer in part[name]
    ]

"""A checkpoint's own processor, asked about one picture at a time.

Given a whole prompt, it would tokenize what clients typed without the guard, and would prepare every picture
of a history again for each turn. The tokens of a picture depend only on its size, so they are remembered.
"""

import copy
import functools
import hashlib
import threading
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mlx_vlm.utils import get_model_and_args, load_config, load_processor, process_inputs
from PIL import Image

from inference.jobs import Picture
from inference.runner.prompts.pictures import images
from inference.runner.prompts.pictures.layout import PictureLayout

# How image processors spell the switch for tiling.
TILING = ("do_image_splitting", "do_pan_and_scan", "crop_to_patches")
SAMPLE_SIZE = (64, 64)
REMEMBERED = 4096

Inputs = dict[str, Any]


class Examined(NamedTuple):
    digest: bytes
    layout: PictureLayout


class Processor:
    def __init__(self, folder: Path, shown_as: str | None, *, trusted: bool) -> None:
        """`shown_as` is what the chat template writes for a picture, if it knows of pictures."""
        config = load_config(folder)
        get_model_and_args(config, model_path=folder, trust_remote_code=trusted)  # Registers its processor.
        self._usual: Any = load_processor(folder, add_detokenizer=False, trust_remote_code=trusted)
        self._untiled = copy.copy(self._usual)
        self._untiled.image_processor = copy.copy(self._usual.image_processor)
        for switch in TILING:
            if hasattr(self._untiled.image_processor, switch):
                setattr(self._untiled.image_processor, switch, False)
        self._lock = threading.Lock()  # One decoded picture at a time: it may take 400 MB.
        self._examined: OrderedDict[tuple[str, bytes], Examined] = OrderedDict()
        self._layout = functools.lru_cache(REMEMBERED)(self._find_layout)

        tokenizer = self._usual.tokenizer
        self.shown_as = shown_as or _usual_spelling(self._usual)
        self.image_token: int = _image_token(config, self._usual)
        added = {token for token, entry in tokenizer.added_tokens_decoder.items() if entry.content.strip()}
        self._markup = added - set(tokenizer.encode(""))  # Some processors always add BOS.
        # Text around a picture's own tokens may merge with the prompt's, and so is left to the tokenizer.
        tokens = self._process(Image.new("RGB", SAMPLE_SIZE), low_detail=True)["input_ids"][0].tolist()
        own = self._own(tokens)
        around = (tokens[: own.start], tokens[own.stop :])
        before, after = (tokenizer.decode(each, skip_special_tokens=True).strip(" ") for each in around)
        self.stand_in: str = before + tokenizer.convert_ids_to_tokens(self.image_token) + after

    def pixels_in(self, picture: Picture) -> int | str:
        """Its number of pixels, or the reason why it cannot be used."""
        try:
            return images.count_pixels(picture.data)
        except images.BadPicture as error:
            return str(error)

    def examine(self, picture: Picture, scope: str) -> Examined | str:
        """Its digest and layout, or the reason why it cannot be used. Remembered for each scope."""
        hashed = hashlib.sha256(picture.data)
        hashed.update(bytes([picture.low_detail]))
        digest = hashed.digest()
        if known := self._examined.get((scope, digest)):
            return known
        with self._lock:
            try:
                size = images.decoded_size(picture.data, low_detail=picture.low_detail)
                known = Examined(digest, self._layout(size, picture.low_detail))
            except images.BadPicture as error:
                return str(error)
            self._examined[scope, digest] = known
            if len(self._examined) > REMEMBERED:
                self._examined.popitem(last=False)
        return known

    def inputs(self, picture: Picture) -> Inputs:
        """The encoder's arguments, in NumPy, so that any thread may make them."""
        with self._lock:
            image = images.decode(picture.data, low_detail=picture.low_detail)
            return self._cropped(self._process(image, low_detail=picture.low_detail))

    def sample(self) -> tuple[PictureLayout, Inputs]:
        """The layout and inputs of a small picture, with which the encoder is tried at load."""
        inputs = self._process(Image.new("RGB", SAMPLE_SIZE), low_detail=True)
        return self._layout(SAMPLE_SIZE, True), self._cropped(inputs)

    def _find_layout(self, size: tuple[int, int], low_detail: bool) -> PictureLayout:
        try:
            inputs = self._cropped(self._process(Image.new("RGB", size), low_detail=low_detail))
        except ValueError as error:
            raise images.BadPicture(f"The model cannot take its shape ({error}). Crop it.") from None
        grid = inputs["image_grid_thw"][0].tolist() if "image_grid_thw" in inputs else ()
        return PictureLayout(tuple(inputs["input_ids"][0].tolist()), tuple(grid))

    def _process(self, image: Image.Image, *, low_detail: bool) -> Inputs:
        made = process_inputs(
            self._untiled if low_detail else self._usual, [self.shown_as], [image], padding=False
        )
        return {name: _in_numpy(value) for name, value in made.items() if name != "attention_mask"}

    def _cropped(self, inputs: Inputs) -> Inputs:
        tokens = inputs["input_ids"]
        own = self._own(tokens[0].tolist())
        return {
            name: value[:, own] if getattr(value, "shape", None) == tokens.shape else value
            for name, value in inputs.items()
        }

    def _own(self, tokens: list[int]) -> slice:
        if self.image_token not in tokens:
            raise ValueError("the processor gives a picture no tokens")
        places = [place for place, token in enumerate(tokens) if token in self._markup]
        return slice(places[0], places[-1] + 1)


def _in_numpy(value: Any) -> Any:
    if isinstance(value, list) and value and hasattr(value[0], "shape"):
        return [np.array(each) for each in value]
    return np.array(value) if hasattr(value, "shape") else value


def _image_token(config: dict[str, Any], processor: Any) -> int:
    stated = config.get("image_token_id") or config.get("image_token_index")
    return int(stated or processor.tokenizer.convert_tokens_to_ids(processor.image_token))


def _usual_spelling(processor: Any) -> str:
    """For a template that takes only text."""
    if type(processor).__name__ == "Gemma3Processor":
        return str(processor.boi_token)
    names = ("vision_start_token", "image_token", "vision_end_token")
    return "".join(getattr(processor, name, "") for name in names)

"""What one picture takes in a prompt."""

from typing import NamedTuple


class PictureLayout(NamedTuple):
    tokens: tuple[int, ...]  # Its placeholders, and the tokens that frame them.
    grid: tuple[int, ...]  # Its patches in time, height and width, if the model places them so.

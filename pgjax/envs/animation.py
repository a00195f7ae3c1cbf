"""Frames from the renderers that only write files."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike


def read_gif_frames(save_animation: Callable[[str], object]) -> Iterator[ArrayLike]:
    """The uint8 frames of the GIF that `save_animation` writes to the path that it is given."""
    from PIL import Image, ImageSequence

    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "episode.gif")
        save_animation(str(file))
        with Image.open(file) as animation:
            for frame in ImageSequence.Iterator(animation):
                yield np.asarray(frame.convert("RGB"))

"""Letters as small grey images, and what time and a noisy sensor make of them. SciPy does the simulating."""

from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from PIL import Image, ImageFont
from scipy.linalg import expm

from bayes_hmm.arrays import Floats, Ints

ALPHABET = "ABCDEFGHIJKLMNÑOPQRSTUVWXYZ"
LEVELS = ["paper", "light", "dark", "ink"]
SIDE, READINGS = 16, 4
KNOWN_FONTS = ["DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif", "DejaVuSerif-Bold"]
HELD_OUT_FONTS = ["DejaVuSansMono", "DejaVuSansMono-Bold", "STIXGeneral", "STIXGeneralBol"]

# Ink fades and paper stains, one level at a time. Rates are per decade.
GENERATOR = np.array([[-0.15, 0.15, 0, 0], [0.3, -0.5, 0.2, 0], [0, 0.5, -0.65, 0.15], [0, 0, 0.4, -0.4]])
SENSOR = np.array([[75, 15, 5, 5], [12, 70, 13, 5], [5, 13, 70, 12], [5, 5, 15, 75]]) / 100


def render(fonts: list[str]) -> Ints:
    """Grey levels (font, letter, pixel). A glyph fills the frame, but is widened by half at most."""
    images = np.zeros((len(fonts), len(ALPHABET), SIDE, SIDE))
    for name, row in zip(fonts, images, strict=True):
        font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), 128)
        for letter, image in zip(ALPHABET, row, strict=True):
            mask = font.getmask(letter)
            glyph = Image.frombytes("L", mask.size, bytes(mask)).crop(mask.getbbox())
            margin = max(1, round(SIDE / 2 - 0.75 * (SIDE - 2) * glyph.width / glyph.height))
            image[1:-1, margin:-margin] = glyph.resize((SIDE - 2 * margin, SIDE - 2), Image.Resampling.BOX)
    return np.rint(images / 255 * (len(LEVELS) - 1)).astype(np.int64).reshape(len(fonts), len(ALPHABET), -1)


class Scans(NamedTuple):
    """`times` is (image, 1 + readings) and starts at 0. `levels` and `readings` are (image, pixel, 1 + readings).

    The sensor does not see time 0, so the readings there are not used.
    """

    times: Floats
    levels: Ints
    readings: Ints

    def frame(self, *, with_originals: bool) -> pd.DataFrame:
        """One sequence for each pixel. Its first row has no reading, and may name the original level."""
        pixel, visit = np.indices((self.levels[..., 0].size, 1 + READINGS)).reshape(2, -1)
        original = np.where((visit == 0) & with_originals, self.levels.ravel(), -1)
        return pd.DataFrame(
            {
                "pixel": pixel,
                "decades": np.broadcast_to(self.times[:, None], self.levels.shape).ravel(),
                "reading": pd.Categorical.from_codes(np.where(visit > 0, self.readings.ravel(), -1), pd.Index(LEVELS)),
                "original": pd.Categorical.from_codes(original, pd.Index(LEVELS)),
            }
        )


def _draw(probabilities: Floats, rng: np.random.Generator) -> Ints:
    below = probabilities.cumsum(axis=-1)[..., :-1] < rng.random((*probabilities.shape[:-1], 1))
    return below.sum(axis=-1)  # type: ignore[no-any-return]


def scan(originals: Ints, ages: Floats, rng: np.random.Generator) -> Scans:
    """Each image (image, pixel) is first read at its age, and then after random gaps of five years on average."""
    gaps = np.column_stack([ages, rng.exponential(0.5, size=(len(ages), READINGS - 1))])
    levels = [originals]
    for gap in gaps.T:
        levels.append(_draw(expm(gap[:, None, None] * GENERATOR)[np.arange(len(ages))[:, None], levels[-1]], rng))
    path = np.stack(levels, axis=-1)
    return Scans(np.pad(gaps.cumsum(axis=1), ((0, 0), (1, 0))), path, _draw(SENSOR[path], rng))

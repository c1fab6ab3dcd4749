"""The figures of the character study."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayes_hmm.arrays import Array, Ints
from case_studies.characters.glyphs import ALPHABET, LEVELS, SIDE


def gallery(rows: dict[str, Array], captions: list[str]) -> Figure:
    """A row of images (image, pixel) for each label, with a caption under each column."""
    size = 2 + 0.72 * len(captions), 0.3 + 0.75 * len(rows)
    figure, axes = plt.subplots(len(rows), len(captions), figsize=size, layout="constrained")
    for (label, images), row in zip(rows.items(), axes, strict=True):
        for image, ax in zip(images, row, strict=True):
            ax.imshow(image.reshape(SIDE, SIDE), cmap="gray_r", vmin=0, vmax=len(LEVELS) - 1)
            ax.set(xticks=[], yticks=[])
        row[0].set_ylabel(label, rotation=0, ha="right", va="center")
    for caption, ax in zip(captions, axes[-1], strict=True):
        ax.set_xlabel(caption)
    return figure


def confusion(truth: Ints, guess: Ints, title: str) -> Figure:
    counts = np.zeros((len(ALPHABET),) * 2)
    np.add.at(counts, (truth, guess), 1)
    figure, ax = plt.subplots(figsize=(6, 5.2), layout="constrained")
    image = ax.imshow(counts / counts.sum(axis=1, keepdims=True), cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the true letter's images")
    ax.set_xticks(range(len(ALPHABET)), ALPHABET)
    ax.set_yticks(range(len(ALPHABET)), ALPHABET)
    ax.set(xlabel="recognised as", ylabel="true letter", title=title)
    return figure


def accuracy(table: pd.DataFrame) -> Figure:
    figure, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
    for name, colour in zip(table, ["#0072B2", "#E69F00", "#009E73"], strict=True):
        ax.plot(table[name], "o-", color=colour, label=name)
    ax.axhline(1 / len(ALPHABET), color="0.6", linestyle=":", label="chance")
    ax.set(xlabel="age at the first reading (decades)", ylabel="share of letters recognised", ylim=(0, 1))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    return figure

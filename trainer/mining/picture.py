"""Draws the links of one pair, as a grid of its words."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.evaluation.alignment import Words
from unicoder.trainer.formats.word_links import Links

FORMS, MOST_WORDS, MOST_LETTERS = (".svg", ".png", ".pdf"), 200, 30
# Words stay text: a $ starts no formula, and an SVG's viewer shapes them with its own fonts.
_STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none"}


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in FORMS:
        raise UserError(f"--picture {path}: that form is not drawn; end it in {', '.join(FORMS)}")


def check_drawable(words: Words, number: int) -> None:
    if not all(0 < len(side) <= MOST_WORDS for side in words):
        raise UserError(
            f"pair {number} has a side that is empty or has over {MOST_WORDS} words; "
            "choose another to draw with --pair"
        )


def draw(words: Words, links: Links, out: OutputFile) -> None:
    path = out.path
    rows, columns = ([_label(word) for word in side] for side in words)
    grid, form = np.zeros((len(rows), len(columns))), path.suffix.lower()[1:]
    for link in links:
        grid[link] = 1
    with rc_context(_STYLE), warnings.catch_warnings(record=True, action="always") as caught:
        figure = Figure((1 + len(columns) / 4, 1 + len(rows) / 4))
        axes = figure.subplots()
        axes.pcolormesh(grid, cmap="Blues", vmin=0, vmax=1.2, edgecolors="lightgrey")
        axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
        axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=90)
        axes.xaxis.tick_top()
        axes.set(aspect="equal", ylim=(len(rows), 0))
        with out.writing() as draft:
            figure.savefig(draft, format=form, bbox_inches="tight")
    if form != "svg" and any("Glyph" in str(warning.message) for warning in caught):
        say(f"warning: the font of {path} lacks some letters; an .svg uses your browser's fonts")


def _label(word: str) -> str:
    """Returns the start of a word, without the control characters that XML cannot hold."""
    return "".join(letter for letter in word[:MOST_LETTERS] if letter >= " ")

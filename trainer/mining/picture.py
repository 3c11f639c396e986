"""Draws the links of one pair, as a grid of its words."""

import re
import warnings
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.evaluation.alignment import Words
from unicoder.trainer.formats.word_links import Links

FORMATS, MOST_WORDS, MOST_LETTERS = ("svg", "png", "pdf"), 200, 30
# Words stay text: a $ starts no formula, and an SVG's viewer shapes them with its own fonts.
_STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none"}
_NOT_IN_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


class Picture:
    """The picture of the pair of that `number`, counted from 1."""

    def __init__(self, out: OutputFile, number: int) -> None:
        self.number, self._out, self._format = number, out, out.path.suffix.lower()[1:]
        if self._format not in FORMATS:
            raise UserError(f"--picture {out.path}: end it in .{', .'.join(FORMATS)}")

    def draw(self, words: Words, links: Links, title: str = "") -> None:
        rows, columns = ([_NOT_IN_XML.sub("�", w[:MOST_LETTERS]) for w in side] for side in words)
        grid = np.zeros((len(rows), len(columns)))
        for link in links:
            grid[link] = 1
        with rc_context(_STYLE), warnings.catch_warnings(record=True, action="always") as caught:
            figure = Figure((1 + len(columns) / 4, 1 + len(rows) / 4))
            axes = figure.subplots()
            axes.pcolormesh(grid, cmap="Blues", vmin=0, vmax=1.2, edgecolors="lightgrey")
            axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
            axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=90)
            axes.xaxis.tick_top()
            axes.set(aspect="equal", ylim=(len(rows), 0), xlabel=_NOT_IN_XML.sub("�", title))
            with self._out.writing() as draft:
                figure.savefig(draft, format=self._format, bbox_inches="tight")
        if self._format != "svg" and any("Glyph" in str(warning.message) for warning in caught):
            say("warning: the picture's font lacks some letters; an .svg uses your browser's fonts")

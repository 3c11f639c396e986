"""`unicoder align`."""

from pathlib import Path
from typing import Annotated, Unpack

from unicoder.api.command import Result, command
from unicoder.api.options import (
    AlignmentMethod,
    AnyModel,
    Columns,
    Count,
    FirstSide,
    Layer,
    Overwrite,
    PairLangs,
    Precision,
    Reading,
    SecondSide,
    StrPath,
    names_in,
    two_languages,
)
from unicoder.errors import UserError
from unicoder.trainer.base.console import say


@command
def align(
    first: FirstSide,
    second: SecondSide = None,
    *,
    model: AnyModel,
    out: Annotated[StrPath, "a .txt file with a line of links, such as 0-0 1-2, for each pair"],
    langs: PairLangs = (),
    columns: Columns = (),
    method: AlignmentMethod = "nearest",
    picture: Annotated[StrPath | None, "draw one pair in this .svg, .png or .pdf file"] = None,
    pair: Annotated[Count, "the number of the pair to draw"] = 1,
    layer: Layer = None,
    precision: Precision = "auto",
    overwrite: Overwrite = False,
    **reading: Unpack[Reading],
) -> Result:
    """Aligns the words of each sentence pair."""
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.formats.output import check_form
    from unicoder.trainer.formats.pair_file import open_pairs
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.inference.lazy_model import LazyModel
    from unicoder.trainer.mining.align import align, check_pairs
    from unicoder.trainer.mining.picture import Picture

    paths, out = [Path(path) for path in (first, second) if path], Path(out)
    check_form(out, [".txt"])
    target = OutputFile(out, "align", overwrite, paths)
    drawing = None
    if picture:
        if Path(picture).resolve() == out.resolve():
            raise UserError("--picture and --out name the same file")
        drawing = Picture(OutputFile(Path(picture), "align", overwrite, paths), pair)
    pairs = open_pairs(paths, two_languages(langs), Hints(**reading), say, names_in(columns))
    count = check_pairs(pairs, drawing)
    encoder = LazyModel(model, precision, layer)
    return {"out": str(out)} | align(pairs, count, encoder, method, target, drawing)

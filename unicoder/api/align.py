"""`unicoder align`."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Unpack

from unicoder.api.command import Result, command
from unicoder.api.options import (
    AlignmentMethod,
    AnyModel,
    Count,
    FirstSide,
    Layer,
    Overwrite,
    PairLangs,
    Precision,
    Reading,
    SecondSide,
    StrPath,
    two_languages,
)
from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say


@command
def align(
    first: FirstSide,
    second: SecondSide = None,
    *,
    model: AnyModel,
    out: Annotated[StrPath, "a .txt file with a line of links, such as 0-0 1-2, for each pair"],
    langs: PairLangs = (),
    method: AlignmentMethod = "nearest",
    picture: Annotated[StrPath | None, "draw one pair in this .svg, .png or .pdf file"] = None,
    pair: Annotated[Count, "the number of the pair to draw"] = 1,
    layer: Layer = None,
    precision: Precision = "auto",
    overwrite: Overwrite = False,
    **reading: Unpack[Reading],
) -> Result:
    """Aligns the words of each sentence pair."""
    from unicoder.api.encoder import Encoder
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.formats.output import check_form
    from unicoder.trainer.formats.pair_file import open_pairs
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.mining.align import aligned, check_words, pharaoh
    from unicoder.trainer.mining.picture import check_drawable, check_picture, draw

    paths, out = [Path(path) for path in (first, second) if path], Path(out)
    check_form(out, [".txt"])
    target = OutputFile(out, "align", overwrite, paths)
    pairs = open_pairs(paths, two_languages(langs), Hints(**reading), say)
    count, total = sum(1 for _ in pairs), 0
    if picture:
        check_picture(picture := Path(picture))
        drawing = OutputFile(picture, "align", overwrite, paths)
        if picture.resolve() == out.resolve():
            raise UserError("--picture and --out name the same file")
        if pair > count:
            raise UserError(f"--pair {pair}: the pairs are numbered 1 to {count:,}")
        check_drawable([text.split() for text in next(islice(pairs, pair - 1, None))], pair)
    check_words(pairs, pairs.languages)
    encoder = Encoder(model, layer, precision)
    encoder.check(*pairs.languages)
    encoder.check_scripts(pairs)
    embedder = encoder.embedder()
    found = aligned(embedder, pairs, pairs.languages, embedder.word_layer(layer), method)
    with target.writing() as draft, draft.open("w") as file:
        for number, (words, links) in enumerate(progress(found, count, "aligning"), 1):
            print(pharaoh(links), file=file)
            total += len(links)
            if picture and number == pair:
                draw(words, links, drawing)
    say(f"wrote {total:,} links of {count:,} pairs, from {' to '.join(pairs.languages)}, to {out}")
    return {"out": str(out), "languages": list(pairs.languages), "pairs": count, "links": total}

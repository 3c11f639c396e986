"""`unicoder align`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

from unicoder.api.command import Count, Names, Result, StrPath, command, two_languages
from unicoder.api.encoder import Encoder, Precision
from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.evaluation.alignment import Method
from unicoder.trainer.formats.output import check_form
from unicoder.trainer.formats.pair_file import open_pairs
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.mining.align import aligned, check_words, pharaoh
from unicoder.trainer.mining.picture import check_drawable, check_picture, draw
from unicoder.trainer.settings.run import Word


@command
def align(
    first: StrPath,
    second: StrPath | None = None,
    *,
    model: StrPath,
    out: StrPath,
    langs: Names = (),
    method: Annotated[Method, Word] = "nearest",
    picture: StrPath | None = None,
    pair: Count = 1,
    layer: int | None = None,
    precision: Precision = "auto",
    encoding: str | None = None,
    sheet: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Writes a line of word links for each pair, and returns the numbers of both.

    `picture` is a file in which to draw the links of the pair numbered `pair`, from 1.
    """
    paths, out = [Path(path) for path in (first, second) if path], Path(out)
    check_form(out, [".txt"])
    target = OutputFile(out, "align", overwrite, paths)
    pairs = open_pairs(paths, two_languages(langs), Hints(encoding, sheet), say)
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

"""`unicoder embed`."""

from itertools import islice
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from unicoder.api.command import Names, Result, StrPath, command, names_in
from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.files import atomic_output, check_output
from unicoder.trainer.base.outputs import claiming_file
from unicoder.trainer.formats.output import check_form
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.formats.texts import by_language, open_texts
from unicoder.trainer.inference.embedder import Embedder

LINES_AT_ONCE = 4096


@command
def embed(
    file: StrPath,
    *,
    model: StrPath,
    out: StrPath,
    lang: str | None = None,
    layer: int | None = None,
    prompt: str | None = None,
    columns: Names = (),
    encoding: str | None = None,
    sheet: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Writes a float32 row for each line or record to the .npy `out`, and returns their shape."""
    file, out = Path(file), Path(out)
    check_output(out, file)
    check_form(out, [".npy"])
    with claiming_file(out, overwrite):
        texts = open_texts(file, lang, names_in(columns), Hints(encoding, sheet))
        if (first := next(iter(texts), None)) and len(names := first.columns.texts) > 1:
            raise UserError(f"{file} has the texts {', '.join(names)}; choose one with --columns")
        count = texts.survey(say).total()
        embedder = Embedder.open(model)
        width = embedder.width(embedder.vector_layer(layer))
        remaining = progress(texts, count, "embedding")
        with atomic_output(out) as draft, draft.open("wb") as vectors:
            header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
            npy.write_array_header_1_0(vectors, header)
            while some := list(islice(remaining, LINES_AT_ONCE)):
                rows = np.empty((len(some), width), np.float32)
                for language, at in by_language(some).items():
                    rows[at] = embedder.embed(
                        [some[n].texts[0] for n in at], language, layer, prompt=prompt
                    )
                vectors.write(rows.tobytes())
    say(f"wrote {count:,} vectors of {width} to {out}")
    return {"out": str(out), "vectors": count, "width": width}

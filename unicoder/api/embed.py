"""`unicoder embed`."""

from pathlib import Path
from typing import Annotated, Unpack

from unicoder.api.command import Result, command
from unicoder.api.options import (
    AnyModel,
    Columns,
    Lang,
    Layer,
    Overwrite,
    Precision,
    Prompt,
    Reading,
    StrPath,
    names_in,
)


@command
def embed(
    file: Annotated[StrPath, "a text on each line, or a table"],
    *,
    model: AnyModel,
    out: Annotated[StrPath, "a .npy file, with a float32 row for each text"],
    lang: Lang = None,
    layer: Layer = None,
    prompt: Prompt = None,
    columns: Columns = (),
    precision: Precision = "fp32",
    overwrite: Overwrite = False,
    **reading: Unpack[Reading],
) -> Result:
    """Writes a vector for each line or record of a file.

    A long text is read in windows, except that a `sentence-transformers` model truncates it, as its
    library does. Several ranks can share the work.
    """
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.formats.output import check_form
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.formats.texts import open_texts
    from unicoder.trainer.inference.lazy_model import LazyModel
    from unicoder.trainer.inference.vectors import embed_file

    target = OutputFile(Path(out), "embed", overwrite, [Path(file)])
    check_form(target.path, [".npy"])
    texts = open_texts(Path(file), lang, names_in(columns), Hints(**reading))
    summary = embed_file(texts, LazyModel(model, precision, layer, prompt), target)
    return {"out": str(target.path)} | summary

"""`unicoder export`."""

from os import fspath
from pathlib import Path
from typing import Annotated, Literal

from unicoder.api.command import Result, command
from unicoder.api.options import AnyModel, Encoding, Paths, StrPath, paths_in
from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.settings.run import Word


@command
def export(
    model: AnyModel,
    *,
    out: Annotated[StrPath, "the folder to write"],
    format: Annotated[
        Literal["transformers", "sentence-transformers", "onnx"] | None,
        Word,
        "transformers, sentence-transformers or onnx (default: the model's library)",
    ] = None,
    precision: Annotated[
        Literal["int8", "fp16", "fp32"] | None, Word, "for onnx: int8 (the default), fp16 or fp32"
    ] = None,
    trim_vocab: Annotated[Paths, "keep only the pieces that the text in these files needs"] = (),
    lang: Annotated[str | None, "fold this language's embedding into the weights"] = None,
    encoding: Encoding = None,
) -> Result:
    """Writes a model for another library or for ONNX Runtime, and checks its outputs."""
    from unicoder.trainer.corpus.exclusion import all_lines
    from unicoder.trainer.export import exporter
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.sample import sample_sentences

    if precision and format != "onnx":
        raise UserError("--precision is for --format onnx; the other formats keep fp32")
    files = list(map(Path, paths_in(trim_vocab)))
    lines = all_lines(files, Hints(encoding)) if files else None
    options = exporter.Options(format, lang, precision or "int8", lines, sample_sentences())
    result = exporter.export(fspath(model), Path(out), options)
    if format == "onnx":
        size, cosine = result["megabytes"], result["mean_cosine"]
        say(f"wrote {size:,.1f} MB to {out}; its outputs' mean cosine to ours is {cosine:.4f}")
    else:
        say(f"wrote {out}; loaded again, it gives our outputs within {result['difference']:.0e}")
    return {"out": str(out), **result}

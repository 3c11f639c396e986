"""`unicoder embed`."""

from itertools import islice
from pathlib import Path

from numpy.lib import format as npy

from unicoder.api.command import Result, StrPath, command
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.files import atomic_output, check_output
from unicoder.trainer.base.outputs import claiming_file
from unicoder.trainer.formats.text import lines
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
    overwrite: bool = False,
) -> Result:
    """Writes a float32 row to the .npy file `out` for each line, and returns their shape."""
    file, out = Path(file), Path(out)
    check_output(out, file)
    with claiming_file(out, overwrite):
        count = sum(1 for _ in lines(file))
        embedder = Embedder.open(model)
        width = embedder.embed([], lang, layer).shape[1]
        remaining = progress(lines(file), count, "embedding")
        with atomic_output(out) as draft, draft.open("wb") as vectors:
            header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
            npy.write_array_header_1_0(vectors, header)
            while some := list(islice(remaining, LINES_AT_ONCE)):
                vectors.write(embedder.embed(some, lang, layer).tobytes())
    say(f"wrote {count:,} vectors of {width} to {out}")
    return {"out": str(out), "vectors": count, "width": width}

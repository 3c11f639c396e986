from argparse import Namespace
from itertools import islice

from numpy.lib import format as npy

from unicoder.errors import UserError
from unicoder.trainer.console import progress, say
from unicoder.trainer.embedder import Embedder
from unicoder.trainer.files import whole
from unicoder.trainer.text import lines

LINES_AT_ONCE = 4096


def run(arguments: Namespace) -> None:
    file, out = arguments.file, arguments.out
    if out.is_dir() or out.resolve() == file.resolve():
        raise UserError(f"--out {out} is a folder, or the input; name a new .npy file")
    if file.exists() and not file.is_file():
        raise UserError(f"{file} must be an ordinary file, as it is read twice")
    count = sum(1 for _ in lines(file))
    embedder = Embedder.open(arguments.model)
    width = embedder.embed([], arguments.lang, arguments.layer).shape[1]
    remaining = progress(lines(file), count, "embedding")
    with whole(out) as draft, draft.open("wb") as vectors:
        header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
        npy.write_array_header_1_0(vectors, header)
        while some := list(islice(remaining, LINES_AT_ONCE)):
            vectors.write(embedder.embed(some, arguments.lang, arguments.layer).tobytes())
    say(f"wrote {count:,} vectors of {width} to {out}")

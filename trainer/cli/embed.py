from argparse import Namespace
from itertools import islice

from numpy.lib import format as npy

from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.files import atomic_output, check_output
from unicoder.trainer.formats.text import lines
from unicoder.trainer.inference.embedder import Embedder

LINES_AT_ONCE = 4096


def run(arguments: Namespace) -> None:
    file, out = arguments.file, arguments.out
    check_output(out, file)
    count = sum(1 for _ in lines(file))
    embedder = Embedder.open(arguments.model)
    width = embedder.embed([], arguments.lang, arguments.layer).shape[1]
    remaining = progress(lines(file), count, "embedding")
    with atomic_output(out) as draft, draft.open("wb") as vectors:
        header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
        npy.write_array_header_1_0(vectors, header)
        while some := list(islice(remaining, LINES_AT_ONCE)):
            vectors.write(embedder.embed(some, arguments.lang, arguments.layer).tobytes())
    say(f"wrote {count:,} vectors of {width} to {out}")

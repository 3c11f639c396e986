"""Small corpora whose every sentence can be recognised."""

import io
import zipfile
from contextlib import contextmanager
from unittest import mock

import numpy as np
import openpyxl
import pyarrow.parquet

from unicoder.trainer.base.workers import prefetch
from unicoder.trainer.corpus.cleaning import Cleaning
from unicoder.trainer.corpus.options import Options, Sizes
from unicoder.trainer.corpus.prepare import prepare
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.plan import ExampleId, ExampleStreams
from unicoder.trainer.objectives import objectives_named

LETTERS = {"en": "abcdefgh", "ru": "абвгдежз", "el": "αβγδεζηθ"}


@contextmanager
def short_dan():
    """Makes `prepare` quick, where the quality of the negatives does not matter."""
    import torch._dynamo  # noqa: F401  An optimizer needs it, and each worker would import it anew.

    with mock.patch("unicoder.trainer.corpus.negatives.FEWEST_STEPS", 1):
        yield


@contextmanager
def without_forks():
    """Does a lone worker's share in this process, as forking so large a one is slow."""

    def in_this_process(function, items, workers):
        return prefetch(function, items, workers if workers > 1 else 0)

    with mock.patch("unicoder.trainer.base.work_queue.prefetch", in_this_process):
        yield


def sentences(language, count, seed=0, words=(3, 12)):
    """The same seed gives word-for-word translations in another language."""
    rng, letters = np.random.default_rng(seed), LETTERS[language]
    spell = lambda number: "".join(letters[int(digit)] for digit in f"{number:03o}")  # noqa: E731
    return [
        " ".join(map(spell, rng.integers(200, size=rng.integers(*words)))) for _ in range(count)
    ]


def write(folder, files):
    for name, lines in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = (
            lines if isinstance(lines, bytes) else "".join(f"{line}\n" for line in lines).encode()
        )
        (folder / name).write_bytes(content)
    return folder


def prepared(folder, files, vocabulary=900, held_out=0, keep=(), **sizes):
    sizes = Sizes(vocabulary, held_out, **sizes)
    prepare(
        Options(write(folder / "corpus", files), folder / "data", sizes, cleaning=Cleaning(keep))
    )
    return Dataset(str(folder / "data"))


def epoch(dataset, objective, group=0, split="train"):
    """Every example of one group, once."""
    examples = ExampleStreams(
        dataset, objectives_named([objective]), dataset.manifest.languages, seed=3, split=split
    )
    return [
        examples[ExampleId(0, group, place)] for place in range(len(examples.streams[0][group]))
    ]


def restored(example):
    """Each segment's tokens before masking."""
    tokens = np.concatenate([segment.tokens for segment in example.segments])
    tokens[example.target_places] = example.target_tokens
    return np.split(tokens, np.cumsum([len(segment.tokens) for segment in example.segments])[:-1])


def texts(dataset, example):
    """Each segment's language and text before masking, without the special tokens."""
    return [
        (dataset.manifest.languages[segment.language], dataset.tokenizer.decode(tokens[tokens > 4]))
        for segment, tokens in zip(example.segments, restored(example), strict=True)
    ]


def contents(folder):
    """Less the record of the sources' sizes and times."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "sources.json")
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def parquet(rows):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), content)
    return content.getvalue()


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    book.save(content)
    return content.getvalue()


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, lines in files.items():
            member = zipfile.ZipInfo(name)
            archive.writestr(member, lines if isinstance(lines, bytes) else "\n".join(lines), 8)
    return content.getvalue()

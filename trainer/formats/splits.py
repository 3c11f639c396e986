"""Which of a corpus's text is for training, and which is named `dev` or `test`."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

from unicoder.trainer.formats.columns import PairTable, record_split, text_table
from unicoder.trainer.formats.forms import FIRST_RECORDS
from unicoder.trainer.formats.naming import read_name
from unicoder.trainer.formats.readers import Source


def by_split(source: Source, corpus: Path) -> list[Source]:
    """Gives a source the split in its path, or else divides it by its table's `split` column."""
    file = source.files[0]
    root = corpus if corpus.is_dir() or Path(str(file)).is_relative_to(corpus) else corpus.parent
    is_below = Path(str(file)).parent.is_relative_to(root)  # a folder, a zip, or a list's folder
    named = read_name(file, root if is_below else None).split
    if named in ("dev", "test") or source.form not in ("pairs", "texts"):
        return [replace(source, split=named or "train")]
    table = PairTable(file).table if source.form == "pairs" else text_table(file)[0]
    if not any("split" in record for _, record in islice(table, FIRST_RECORDS)):
        return [source]
    splits = sorted({record_split(record) for _, record in table.filled()})
    return [replace(source, split=split, shares_file=splits != ["train"]) for split in splits]

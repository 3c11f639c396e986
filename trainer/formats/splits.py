"""Which of a corpus's text is for training, and which is named `dev` or `test`."""

from dataclasses import replace
from pathlib import Path

from unicoder.trainer.formats.columns import pair_table, record_split, text_table
from unicoder.trainer.formats.naming import read_name
from unicoder.trainer.formats.readers import Source


def by_split(source: Source, corpus: Path) -> list[Source]:
    """Gives a source the split in its path, or else divides it by its table's `split` column."""
    file = source.files[0]
    named = read_name(file, corpus if corpus.is_dir() else None).split
    if named in ("dev", "test") or source.form not in ("pairs", "texts"):
        return [replace(source, split=named or "train")]
    table = pair_table(file).table if source.form == "pairs" else text_table(file)[0]
    if "split" not in next(iter(table), (0, {}))[1]:
        return [source]
    splits = sorted({record_split(record) for _, record in table})
    if splits == ["train"]:
        return [source]
    return [replace(source, split=split, shares_file=True) for split in splits]

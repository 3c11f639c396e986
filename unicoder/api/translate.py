"""`unicoder translate`."""

from contextlib import ExitStack
from os import fspath
from pathlib import Path
from typing import Annotated

from pydantic import Field

from unicoder.api.command import Count, Names, Result, StrPath, command, names_in
from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import check_output
from unicoder.trainer.base.languages import canonical
from unicoder.trainer.base.outputs import claiming_file
from unicoder.trainer.formats.labelled import is_table
from unicoder.trainer.formats.text import COMPRESSED_SUFFIXES
from unicoder.trainer.translation.files import Translation, document_files, table_rows
from unicoder.trainer.translation.memory import Memory, database_for
from unicoder.trainer.translation.translator import Translator


@command
def translate(
    file: StrPath,
    *,
    translator: StrPath,
    source: str,
    target: str,
    out: StrPath,
    documents: bool = False,
    columns: Names = (),
    max_rows: Count | None = None,
    prompt: str = "",
    beams: Annotated[Count, Field(le=100)] = 1,
    batch_size: Annotated[Count, Field(le=65_536)] = 32,
    overwrite: bool = False,
) -> Result:
    """Translates labelled examples, lines or `documents`, and returns the files that it wrote.

    `translator` is a Marian, NLLB, M2M-100 or T5 model. An interrupted call carries on.
    """
    path, out, most, columns = Path(file), Path(out), max_rows, names_in(columns)
    source, target = canonical(source), canonical(target)
    check_output(out, path)
    if source == target:
        raise UserError(f"--source and --target are both {source}")
    if out.suffix.lower() in (".parquet", *COMPRESSED_SUFFIXES):
        raise UserError(f"--out {out}: translations are written as .tsv, .csv, .jsonl or .txt")
    rows = None
    if is_table(path, columns) and not documents:
        rows = table_rows(path, source, columns, most)
    terms = fspath(translator), source, target, beams, prompt
    written = document_files(out, source, target) if documents else [out]
    with ExitStack() as stack:
        for each in written:
            check_output(each, path)
            stack.enter_context(claiming_file(each, overwrite))
        model, database = Translator(*terms), stack.enter_context(database_for(out))
        memory = Memory(database, repr(terms), model, batch_size)
        translation = Translation(memory, source, target)
        if rows:
            translation.write_table(rows, out)
        elif documents:
            translation.write_documents(path, out, most)
        else:
            translation.write_lines(path, out, most)
    if unchanged := translation.unchanged:
        say(f"warning: {len(unchanged):,} sentence(s) got no translation, and stay as they were")
    say(f"wrote {' and '.join(map(str, written))}")
    return {"files": list(map(str, written)), "untranslated": len(unchanged)}

from argparse import Namespace

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import check_output
from unicoder.trainer.base.languages import canonical
from unicoder.trainer.formats.labelled import is_table
from unicoder.trainer.formats.text import COMPRESSED_SUFFIXES
from unicoder.trainer.translation.files import Translation, table_rows
from unicoder.trainer.translation.memory import Memory, database_for
from unicoder.trainer.translation.translator import Translator


def run(arguments: Namespace) -> None:
    path, out, most = arguments.file, arguments.out, arguments.max_rows
    source, target = canonical(arguments.source), canonical(arguments.target)
    check_output(out, path)
    if source == target:
        raise UserError(f"--source and --target are both {source}")
    if out.suffix.lower() in (".parquet", *COMPRESSED_SUFFIXES):
        raise UserError(f"--out {out}: translations are written as .tsv, .csv, .jsonl or .txt")
    rows = None
    if is_table(path, arguments.columns) and not arguments.documents:
        rows = table_rows(path, source, arguments.columns, most)
    terms = arguments.translator, source, target, arguments.beams, arguments.prompt
    translator, written = Translator(*terms), [out]
    with database_for(out) as database:
        memory = Memory(database, repr(terms), translator, arguments.batch_size)
        translation = Translation(memory, source, target)
        if rows:
            translation.write_table(rows, out)
        elif arguments.documents:
            written = translation.write_documents(path, out, most)
        else:
            translation.write_lines(path, out, most)
    if unchanged := translation.unchanged:
        say(f"warning: {len(unchanged):,} sentence(s) got no translation, and stay as they were")
    say(f"wrote {' and '.join(map(str, written))}")

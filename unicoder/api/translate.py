"""`unicoder translate`."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from os import fspath
from pathlib import Path
from typing import Annotated, Unpack

from pydantic import Field

from unicoder.api.command import Result, command
from unicoder.api.options import Columns, Count, Overwrite, Reading, StrPath, TagNames, names_in
from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.languages import standard

MBERT = "google-bert/bert-base-multilingual-cased"


@command
def translate(
    file: Annotated[StrPath, "labelled examples, or a text on each line"],
    *,
    translator: Annotated[StrPath, "a Marian, NLLB, M2M-100 or T5 model"],
    source: Annotated[str, "the input's language"],
    target: Annotated[str, "the output's language"],
    out: Annotated[StrPath, "a table, a .txt file, or for tags a .conll file"],
    documents: Annotated[bool, "write a pair of document files, for the xmlm objective"] = False,
    columns: Columns = (),
    max_rows: Annotated[Count | None, "translate only N examples or lines"] = None,
    prompt: Annotated[str, "a prefix for each sentence, for Flan-T5"] = "",
    beams: Annotated[Count, Field(le=100), "the beam size"] = 1,
    batch_size: Annotated[Count, Field(le=65_536), "sentences per batch"] = 32,
    aligner: Annotated[StrPath, "the model that carries tags or answers over"] = MBERT,
    tag_names: TagNames = (),
    overwrite: Overwrite = False,
    **reading: Unpack[Reading],
) -> Result:
    """Machine-translates labelled examples, lines or documents.

    Tags and answer spans are carried over as by `project`. After a stop, the same command resumes.
    """
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.formats.items import shuffled
    from unicoder.trainer.formats.labelled_sets import Request
    from unicoder.trainer.formats.output import DELIMITED, JSON, check_form
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.formats.texts import LINE_COLUMNS, open_texts
    from unicoder.trainer.inference.lazy_model import LazyModel
    from unicoder.trainer.inference.shared_work import SharedWork
    from unicoder.trainer.mining.project import Projection
    from unicoder.trainer.tasks import marking_task
    from unicoder.trainer.translation.files import Translation, document_files, rows_in
    from unicoder.trainer.translation.translator import Translator

    path, out = Path(file), Path(out)
    source, target = standard(source), standard(target)
    if source == target:
        raise UserError(f"--source and --target are both {source}")
    key = fspath(translator), source, target, beams, prompt
    given = Hints(**reading).on(path)
    if not documents and (task := marking_task(given, out)):
        check_form(out, task.written)
        output = OutputFile(out, "translate", overwrite, [path])
        request = Request(columns=names_in(columns), tag_names=names_in(tag_names))
        projection = Projection.open(task, given, request, LazyModel(aligner), [source, target])
        if max_rows:
            sample = sorted(shuffled(projection.items)[:max_rows], key=lambda item: item.row)
            projection = replace(projection, items=sample)
        translation = Translation(
            Translator(*key), key, batch_size, source, target, SharedWork(output)
        )
        with translation.work.queue.joined(), output.writing() as draft:
            counts = projection.write(projection.translated(translation.texts), out, draft)
        return {"files": [str(out)], "untranslated": translation.untranslated, **counts}
    if not documents:
        check_form(out, [*DELIMITED, *JSON, ".txt"])
    written = document_files(out, source, target) if documents else [out]
    outputs = [OutputFile(each, "translate", overwrite, [path]) for each in written]
    to_table, skipped = not documents and out.suffix.lower() in (*DELIMITED, *JSON), Counter[str]()
    per_line = len(LINE_COLUMNS) if to_table else 1
    texts = open_texts(path, source, names_in(columns), Hints(**reading), per_line, skipped)
    is_table = to_table or not (documents or texts.are_lines)
    skipped.clear()  # of what the first look at the file has counted
    rows = rows_in(texts, source, max_rows) if is_table else []
    for reason, count in skipped.items():
        say(f"skipped {count:,} in {path}: {reason}")
    texts.survey(say)
    work = SharedWork(outputs[0])
    translation = Translation(Translator(*key), key, batch_size, source, target, work)
    with work.queue.joined(), ExitStack() as stack:
        drafts = [stack.enter_context(each.writing()) for each in outputs]
        if documents:
            translation.write_documents(texts, drafts, max_rows)
        elif is_table:
            translation.write_table(rows, drafts[0], out.suffix.lower(), texts.table.headings)
        else:
            translation.write_lines(texts.table.file, drafts[0], max_rows)
    if untranslated := translation.untranslated:
        say(f"warning: {untranslated:,} sentence(s) got no translation, and stay as they were")
    say(f"wrote {' and '.join(map(str, written))}")
    return {"files": list(map(str, written)), "untranslated": untranslated}

"""`unicoder predict`."""

from io import TextIOBase
from os import PathLike
from pathlib import Path
from typing import Annotated, Unpack

from pydantic import InstanceOf

from unicoder.api.command import Result, command
from unicoder.api.options import Columns, Lang, Overwrite, Precision, Reading, StrPath, names_in
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import check_output
from unicoder.trainer.base.launch import has_peers, is_leader


@command
def predict(
    file: Annotated[StrPath, "a table, or a text or tab-separated pair on each line"],
    *,
    model: Annotated[StrPath, "a fine-tuning run, or its model folder"],
    lang: Lang = None,
    columns: Columns = (),
    out: Annotated[StrPath | InstanceOf[TextIOBase] | None, "the file to write to"] = None,
    json: Annotated[bool, "write JSON lines, unless the file's name gives a format"] = False,
    precision: Precision = "fp32",
    overwrite: Overwrite = False,
    **reading: Unpack[Reading],
) -> list[Result]:
    """Labels each line or record of a file, with a fine-tuned model.

    With no output file, the predictions are printed, or in Python returned. A .csv or .tsv output
    keeps the input's columns. Several ranks can share the work on one output file.
    """
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.finetune.predictions import FilePredictor
    from unicoder.trainer.formats.output import DELIMITED, JSON, check_form
    from unicoder.trainer.formats.squad import is_squad
    from unicoder.trainer.formats.text import Hints, content_of, opening
    from unicoder.trainer.formats.texts import open_questions, open_texts
    from unicoder.trainer.inference.lazy_model import LazyModel
    from unicoder.trainer.inference.shared_work import SharedWork
    from unicoder.trainer.tasks import task_of

    path = Path(out) if isinstance(out, str | PathLike) else None
    check_output(path, Path(file))
    target = path and OutputFile(path, "predict", overwrite, [Path(file)])
    suffix = ".jsonl" if json else ""
    if path:
        check_form(path, [*DELIMITED, *JSON, ".txt"])
        suffix = path.suffix.lower() if path.suffix.lower() in (*DELIMITED, *JSON) else suffix
    shared = has_peers() and path is not None
    encoder = LazyModel(model, precision)
    task = task_of(config := encoder.saved.config)
    hints, per_line = Hints(**reading), 1 if config.paired is False else 2
    if task.marks_text and is_squad(opening(hints.on(Path(file)))):
        texts = open_questions(hints.on(Path(file)), lang)
    else:
        texts = open_texts(Path(file), lang, names_in(columns), hints, per_line)
    texts.survey(say if is_leader() or not shared else lambda _: None)
    encoder.check_texts(texts)
    key = (encoder.key(), content_of(texts.table.file), lang, columns, suffix) if shared else None
    predictor = FilePredictor(texts, encoder.embedder)
    if target:
        predictor.write_file(SharedWork(target), key, suffix)
    elif isinstance(out, TextIOBase):
        predictor.write(out, suffix, predictor.predictions())
    else:
        return list(predictor.predictions())
    return []

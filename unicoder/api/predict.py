"""`unicoder predict`."""

from contextlib import ExitStack
from io import TextIOBase
from os import PathLike
from pathlib import Path

from pydantic import InstanceOf

from unicoder.api.command import Names, Result, StrPath, command, names_in
from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import atomic_output, check_output
from unicoder.trainer.base.outputs import claiming_file
from unicoder.trainer.formats.output import DELIMITED, JSON, check_form
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.formats.texts import open_texts
from unicoder.trainer.inference.classifier import Classifier
from unicoder.trainer.inference.predictions import predictions, write_predictions


@command
def predict(
    file: StrPath,
    *,
    model: StrPath,
    lang: str | None = None,
    columns: Names = (),
    out: StrPath | InstanceOf[TextIOBase] | None = None,
    json: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
    overwrite: bool = False,
) -> list[Result]:
    """Returns the label, its probability and the line, for each line or record of `file`.

    Given `out`, a path or an open file, it writes them there as they come, and returns none. They
    are in the form that its name says; or else JSON lines if `json`.
    """
    path = Path(out) if isinstance(out, str | PathLike) else None
    check_output(path, Path(file))
    suffix = ".jsonl" if json else ""
    if path:
        check_form(path, [*DELIMITED, *JSON, ".txt"])
        suffix = path.suffix.lower() if path.suffix.lower() in (*DELIMITED, *JSON) else suffix
    classifier = Classifier.open(model)
    if not (config := classifier.model.config).labels:
        raise UserError(f"{model} has no labels; train it with `unicoder finetune`")
    hints = Hints(encoding, sheet)
    texts = open_texts(Path(file), lang, names_in(columns), hints, 1 + config.paired)
    texts.survey(say)
    if not out:
        return [prediction for _, prediction in predictions(texts, classifier)]
    with ExitStack() as stack:
        if path:
            stack.enter_context(claiming_file(path, overwrite))
            draft = stack.enter_context(atomic_output(path))
            out = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
        assert isinstance(out, TextIOBase)
        write_predictions(out, suffix, texts, classifier)
    return []

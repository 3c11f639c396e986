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
from unicoder.trainer.formats.squad import is_squad
from unicoder.trainer.formats.text import Hints, opening
from unicoder.trainer.formats.texts import open_questions, open_texts
from unicoder.trainer.inference.predictions import predictions, write_predictions
from unicoder.trainer.inference.predictor import Predictor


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
    """Returns the model's prediction and the line's number, for each line or record of `file`.

    Given `out`, a path or an open file, it writes them there as they come, and returns none. They
    are in the form that its name says; or else JSON lines if `json`.
    """
    path = Path(out) if isinstance(out, str | PathLike) else None
    check_output(path, Path(file))
    suffix = ".jsonl" if json else ""
    if path:
        check_form(path, [*DELIMITED, *JSON, ".txt"])
        suffix = path.suffix.lower() if path.suffix.lower() in (*DELIMITED, *JSON) else suffix
    predictor = Predictor.open(model)
    if not (config := predictor.model.config).labels:
        raise UserError(f"{model} has no labels; train it with `unicoder finetune`")
    hints = Hints(encoding, sheet)
    if config.task == "qa" and is_squad(opening(hints.on(Path(file)))):
        texts = open_questions(hints.on(Path(file)), lang)
    else:
        texts = open_texts(Path(file), lang, names_in(columns), hints, 1 + config.paired)
    texts.survey(say)
    if not out:
        return [prediction for _, prediction in predictions(texts, predictor)]
    with ExitStack() as stack:
        if path:
            stack.enter_context(claiming_file(path, overwrite))
            draft = stack.enter_context(atomic_output(path))
            out = stack.enter_context(draft.open("w", encoding="utf-8", newline=""))
        assert isinstance(out, TextIOBase)
        write_predictions(out, suffix, texts, predictor)
    return []

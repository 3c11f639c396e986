"""`unicoder predict`."""

from collections.abc import Iterable
from functools import partial
from io import TextIOBase
from os import PathLike
from pathlib import Path

from pydantic import InstanceOf

from unicoder.api.command import Names, Result, StrPath, command, names_in
from unicoder.api.encoder import Encoder, Precision
from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import check_output
from unicoder.trainer.base.launch import has_peers, is_leader
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.base.work_queue import digest
from unicoder.trainer.formats.output import DELIMITED, JSON, check_form
from unicoder.trainer.formats.squad import is_squad
from unicoder.trainer.formats.text import Hints, content_of, opening
from unicoder.trainer.formats.texts import open_questions, open_texts
from unicoder.trainer.inference.predictions import (
    predictions,
    shared_predictions,
    write_predictions,
)
from unicoder.trainer.inference.predictor import Prediction, Predictor
from unicoder.trainer.inference.shared_work import Output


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
    precision: Precision = "fp32",
    overwrite: bool = False,
) -> list[Result]:
    """Returns the model's prediction and the line's number, for each line or record of `file`.

    Given `out`, a path or an open file, it writes them there as they come, and returns none. They
    are in the form that its name says; or else JSON lines if `json`. Given a path, several ranks
    share the work.
    """
    path = Path(out) if isinstance(out, str | PathLike) else None
    check_output(path, Path(file))
    target = path and OutputFile(path, "predict", overwrite, [Path(file)])
    suffix = ".jsonl" if json else ""
    if path:
        check_form(path, [*DELIMITED, *JSON, ".txt"])
        suffix = path.suffix.lower() if path.suffix.lower() in (*DELIMITED, *JSON) else suffix
    shared = has_peers() and path is not None
    encoder = Encoder(model, None, precision, shared)
    predictor = encoder.opened_as(Predictor)
    if not (config := predictor.model.config).labels:
        raise UserError(f"{model} has no labels; train it with `unicoder finetune`")
    hints, per_line = Hints(encoding, sheet), 1 if config.paired is False else 2
    if config.task == "qa" and is_squad(opening(hints.on(Path(file)))):
        texts = open_questions(hints.on(Path(file)), lang)
    else:
        texts = open_texts(Path(file), lang, names_in(columns), hints, per_line)
    texts.survey(say if is_leader() or not shared else lambda _: None)
    encoder.count_unreadable(texts.strings(), file)
    if not out:
        return list(predictions(texts, predictor))

    def fill(found: Iterable[Prediction], draft: Path) -> None:
        with draft.open("w", encoding="utf-8", newline="") as opened:
            write_predictions(opened, suffix, texts, predictor, found)

    if target and shared:
        terms = encoder.terms, content_of(hints.on(Path(file))), lang, names_in(columns), suffix
        output = Output(target, digest(terms))
        output.make(
            lambda work: output.publish(
                partial(fill, shared_predictions(texts, predictor, work, terms)), {"out": str(path)}
            )
        )
    elif target:
        with target.writing() as draft:
            fill(predictions(texts, predictor), draft)
    else:
        assert isinstance(out, TextIOBase)
        write_predictions(out, suffix, texts, predictor, predictions(texts, predictor))
    return []

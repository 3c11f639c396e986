"""`unicoder mine`."""

from pathlib import Path
from typing import Annotated, Unpack

from unicoder.api.command import Result, command
from unicoder.api.options import (
    AnyModel,
    Columns,
    Layer,
    MinScore,
    Overwrite,
    PairLangs,
    Precision,
    Prompt,
    Reading,
    StrPath,
    names_in,
    two_languages,
)
from unicoder.errors import UserError
from unicoder.trainer.base.console import say


@command
def mine(
    first: Annotated[StrPath, "text in one language: a sentence a line, or a table"],
    second: Annotated[StrPath, "text in another language"],
    *,
    model: AnyModel,
    out: Annotated[StrPath, "a table of scores and sentence pairs, the best first"],
    langs: PairLangs = (),
    min_score: MinScore = None,
    split_sentences: Annotated[bool, "split each line into sentences first"] = False,
    whole_lines: Annotated[bool, "match whole lines, even if they are paragraphs"] = False,
    prompt: Prompt = None,
    keep_vectors: Annotated[bool, "keep the vectors, so that another --min-score is quick"] = False,
    layer: Layer = None,
    precision: Precision = "auto",
    columns: Columns = (),
    overwrite: Overwrite = False,
    **reading: Unpack[Reading],
) -> Result:
    """Finds the sentences of two files that are translations of each other."""
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.formats.output import DELIMITED, JSON, check_form
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.formats.texts import open_texts
    from unicoder.trainer.inference.lazy_model import LazyModel
    from unicoder.trainer.mining.mine import Side, has_columns, mine
    from unicoder.trainer.model_files.huggingface import require

    require("faiss", "mine", "mining")
    paths, out = [Path(first), Path(second)], Path(out)
    check_form(out, [*DELIMITED, *JSON])
    target = OutputFile(out, "mine", overwrite, paths)
    languages, names, hints = two_languages(langs), names_in(columns), Hints(**reading)
    if len(names) > 2:
        raise UserError("--columns: name the text column of both tables, or that of each")
    sides: list[Side] = []
    for number, path in enumerate(paths):
        given = languages[number] if languages else None
        chosen = (
            [names[number % len(names)]] if names and has_columns(hints.on(path), names) else []
        )
        texts = open_texts(path, given, chosen, hints)
        found = list(texts.survey(say))
        language = given or (found[0] if len(found) == 1 else None)
        if not language or language in (side.language for side in sides):
            raise UserError(f"the language of {path} is not clear; give both, as --langs en,sw")
        sides.append(Side(texts, language, split_sentences, chosen))
        if not (split_sentences or whole_lines):
            sides[-1].refuse_paragraphs()
    encoder = LazyModel(model, precision, layer, prompt)
    return {"out": str(out)} | mine(sides, encoder, min_score, target, keep_vectors)

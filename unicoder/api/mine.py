"""`unicoder mine`."""

from functools import partial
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
    from unicoder.api.encoder import Encoder
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.base.work_queue import digest
    from unicoder.trainer.evaluation.neighbours import load_faiss
    from unicoder.trainer.formats.labelled import is_table
    from unicoder.trainer.formats.output import DELIMITED, JSON, check_form
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.formats.texts import open_texts
    from unicoder.trainer.inference.shared_work import FORMAT, Output
    from unicoder.trainer.mining import mine as mining
    from unicoder.trainer.mining.mine import Pile

    load_faiss()
    paths, out = [Path(first), Path(second)], Path(out)
    check_form(out, [*DELIMITED, *JSON])
    target = OutputFile(out, "mine", overwrite, paths)
    languages, names, hints = two_languages(langs), names_in(columns), Hints(**reading)
    if len(names) > 2:
        raise UserError("--columns: name the text column of both tables, or that of each")
    piles: list[Pile] = []
    for side, path in enumerate(paths):
        language = languages[side] if languages else ""
        has_columns = names and is_table(hints.on(path), ())
        chosen = [names[side % len(names)]] if has_columns else []
        texts = open_texts(path, language or None, chosen, hints)
        found = [language or tag for tag in texts.survey(say)] or [language]
        if len(set(found)) > 1 or not found[0] or found[0] in (p.language for p in piles):
            raise UserError(f"the language of {path} is not clear; give both, as --langs en,sw")
        piles.append(Pile(texts, found[0], split_sentences, tuple(chosen)))
        if not (split_sentences or whole_lines):
            piles[-1].refuse_paragraphs()
    encoder = Encoder(model, layer, precision, prompt=prompt)
    encoder.check(*(pile.language for pile in piles))
    for pile in piles:
        encoder.count_unreadable(pile.sentences(), pile.texts.table.file)
    output = Output(target, digest(FORMAT, encoder.terms, [p.terms for p in piles], min_score))
    work = partial(mining.mine, piles, encoder.scorer, encoder.terms, min_score, output)
    return {"out": str(out)} | output.make(work, keep_vectors)

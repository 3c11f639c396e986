"""`unicoder mine`."""

from functools import partial
from pathlib import Path

from unicoder.api.command import Names, Result, StrPath, command, names_in, two_languages
from unicoder.api.encoder import Encoder, Precision, Threshold
from unicoder.errors import UserError
from unicoder.trainer.base.console import say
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


@command
def mine(
    first: StrPath,
    second: StrPath,
    *,
    model: StrPath,
    out: StrPath,
    langs: Names = (),
    min_score: Threshold | None = None,
    split_sentences: bool = False,
    whole_lines: bool = False,
    prompt: str | None = None,
    keep_vectors: bool = False,
    layer: int | None = None,
    precision: Precision = "auto",
    columns: Names = (),
    encoding: str | None = None,
    sheet: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Writes the translations between two files of text, the best first.

    Returns how many it kept, with a histogram of the scores and the pairs around `min_score`.
    By default that is fitted to this model and these files.
    """
    load_faiss()
    paths, out = [Path(first), Path(second)], Path(out)
    check_form(out, [*DELIMITED, *JSON])
    target = OutputFile(out, "mine", overwrite, paths)
    languages, names, hints = two_languages(langs), names_in(columns), Hints(encoding, sheet)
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

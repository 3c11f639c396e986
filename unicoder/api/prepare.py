"""`unicoder prepare`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated

from pydantic import Field

from unicoder.api.command import (
    Count,
    Names,
    Result,
    StrPath,
    as_json,
    command,
    languages_in,
    names_in,
)
from unicoder.api.encoder import Encoder, Threshold
from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.workers import usable_cores
from unicoder.trainer.corpus.cleaning import Cleaning, Filter, checked_rules
from unicoder.trainer.corpus.options import Options, Sizes
from unicoder.trainer.corpus.prepare import prepare as prepare_corpus
from unicoder.trainer.corpus.survey import survey
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.model_files.saved_model import tokenizer_of
from unicoder.trainer.objectives.report import counts

Pieces = Annotated[Count, Field(le=2_000_000)]


@command
def prepare(
    corpus: StrPath,
    *,
    out: StrPath = "data/shards",
    langs: Names = (),
    held_out: Annotated[int, Field(ge=0, lt=2**31)] = 200,
    exclude: StrPath | Sequence[StrPath] = (),
    keep: Names = (),
    max_ratio: float = 3,
    filter_with: StrPath | None = None,
    min_score: Threshold | None = None,
    fresh: bool = False,
    overwrite: bool = False,
    workers: Annotated[Count, Field(le=1024)] | None = None,
    vocab_size: Pieces | None = None,
    tokenizer: StrPath | None = None,
    extend_vocab: Pieces | None = None,
    trim_vocab: bool = False,
    pivot: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    dry_run: bool = False,
) -> Result:
    """Turns a corpus into a tokenizer and shards, and returns the counts of what they hold.

    `corpus` is a folder, one file, or a YAML list of files. What `out` already holds of it is kept,
    unless `fresh`; the shards of another corpus are replaced only with `overwrite`. `tokenizer`
    names prepared data, or a model, whose tokenizer is reused. `filter_with` names a model, and
    drops the pairs that it would `score` under `min_score`, which by default is fitted to each
    source. A `dry_run` returns how each file would be read, and writes nothing.
    """
    if (extend_vocab or trim_vocab) and not tokenizer:
        raise UserError(
            "--extend-vocab and --trim-vocab change a vocabulary; name it with --tokenizer"
        )
    if vocab_size and tokenizer:
        raise UserError("--vocab-size is for a new tokenizer; give it or --tokenizer, not both")
    keep = checked_rules(names_in(keep))
    if not max_ratio > 1:
        raise UserError(f"--max-ratio {max_ratio}: must be over 1")
    if min_score is not None and not filter_with:
        raise UserError("--min-score is of a model's scores; name the model with --filter-with")
    excluded = [exclude] if isinstance(exclude, str | PathLike) else exclude
    options = Options(
        Path(corpus),
        Path(out),
        Sizes(
            vocab_size or Sizes.vocabulary, held_out, new_pieces=extend_vocab or 0, trim=trim_vocab
        ),
        languages=languages_in(langs),
        pivot=pivot,
        hints=Hints(encoding, sheet),
        exclude=list(map(Path, excluded)),
        fresh=fresh,
        overwrite=overwrite,
        workers=workers or usable_cores(),
    )
    if dry_run:  # a doubtful file is listed, and not refused
        found, readings = survey(replace(options, cleaning=Cleaning((*keep, "doubtful"))))
        unused = [{"file": str(file), "reason": reason} for file, reason in found.unused]
        return {"sources": list(map(asdict, readings)), "unused": unused}
    cleaning = Cleaning(keep, max_ratio)
    if filter_with:
        encoder = Encoder(filter_with, None, "auto")
        cleaning = replace(cleaning, filter=Filter(encoder.scorer, encoder.terms, min_score))
    given = tokenizer_of(fspath(tokenizer)) if tokenizer else None
    manifest = prepare_corpus(replace(options, cleaning=cleaning, tokenizer=given))
    report = as_json(counts(manifest, alpha=0))
    say(f"wrote {out}")
    return report

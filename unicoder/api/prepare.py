"""`unicoder prepare`."""

from dataclasses import asdict, replace
from os import fspath
from pathlib import Path
from typing import Annotated, Unpack

from pydantic import Field

from unicoder.api.command import Result, as_json, command
from unicoder.api.options import (
    Corpus,
    Count,
    Exclude,
    MinScore,
    Names,
    OnlyLangs,
    Reading,
    StrPath,
    languages_in,
    names_in,
    paths_in,
)
from unicoder.errors import UserError
from unicoder.trainer.base.console import say

Pieces = Annotated[Count, Field(le=2_000_000)]
RULES = "empty, duplicates, identical, ratio, paragraphs, splits, doubtful, tokenizer"


@command
def prepare(
    corpus: Corpus,
    *,
    out: Annotated[StrPath, "the folder for the shards"] = "data/shards",
    langs: OnlyLangs = (),
    held_out: Annotated[int, Field(ge=0, lt=2**31), "validation lines per language or pair"] = 200,
    exclude: Exclude = (),
    keep: Annotated[Names, f"cleaning rules and checks to turn off: {RULES}"] = (),
    max_ratio: Annotated[float, "drop pairs whose length ratio is X times their file's usual"] = 3,
    filter_with: Annotated[StrPath | None, "a model: drop pairs that it scores too low"] = None,
    min_score: MinScore = None,
    fresh: Annotated[bool, "reuse nothing in --out, not even the tokenizer"] = False,
    overwrite: Annotated[bool, "replace another corpus's shards in --out"] = False,
    workers: Annotated[Count | None, Field(le=1024), "processes (default: one per core)"] = None,
    vocab_size: Annotated[Pieces | None, "the size of a new vocabulary (default: 95000)"] = None,
    tokenizer: Annotated[StrPath | None, "reuse the tokenizer of this model or data"] = None,
    extend_vocab: Annotated[Pieces | None, "add up to N tokens to that tokenizer"] = None,
    trim_vocab: Annotated[bool, "drop its tokens that the corpus never uses"] = False,
    pivot: Annotated[str | None, "pair a file's other languages with this (default: en)"] = None,
    dry_run: Annotated[bool, "only show how each file would be read"] = False,
    **reading: Unpack[Reading],
) -> Result:
    """Turns a corpus into a tokenizer and shards.

    Shards that an earlier call made from the same files are reused.
    """
    from unicoder.trainer.base.workers import usable_cores
    from unicoder.trainer.corpus.cleaning import Cleaning, Filter, checked_rules
    from unicoder.trainer.corpus.options import Options, Sizes
    from unicoder.trainer.corpus.prepare import prepare as prepare_corpus
    from unicoder.trainer.corpus.survey import survey
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.inference.lazy_model import LazyModel
    from unicoder.trainer.model_files.saved_model import tokenizer_of
    from unicoder.trainer.objectives.report import counts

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
    excluded = paths_in(exclude)
    options = Options(
        Path(corpus),
        Path(out),
        Sizes(
            vocab_size or Sizes.vocabulary, held_out, new_pieces=extend_vocab or 0, trim=trim_vocab
        ),
        languages=languages_in(langs),
        pivot=pivot,
        hints=Hints(**reading),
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
        cleaning = replace(cleaning, filter=Filter(LazyModel(filter_with), min_score))
    given = tokenizer_of(fspath(tokenizer)) if tokenizer else None
    manifest = prepare_corpus(replace(options, cleaning=cleaning, tokenizer=given))
    report = as_json(counts(manifest, alpha=0))
    say(f"wrote {out}")
    return report

"""`unicoder prepare`: a corpus in; a tokenizer, shards and their manifest out."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.model.dan import DAN
from unicoder.trainer.console import progress, say
from unicoder.trainer.corpus.editing import extended, trimmed
from unicoder.trainer.corpus.encoding import BLOCK_TOKENS, BlockMaker, without
from unicoder.trainer.corpus.negatives import train_dan
from unicoder.trainer.corpus.passages import read_passages, text_hash
from unicoder.trainer.corpus.shards import SHARD_BYTES, describe, write_shards
from unicoder.trainer.corpus.sources import Collected, find_sources
from unicoder.trainer.corpus.survey import Sample, Survey, survey
from unicoder.trainer.corpus.vocabulary import balance, train_tokenizer
from unicoder.trainer.data.manifest import FILE_NAME, DanScores, Group, Manifest
from unicoder.trainer.files import whole
from unicoder.trainer.lock import exclusive
from unicoder.trainer.tokenizer import KINDS, Tokenizer
from unicoder.trainer.workers import ahead

# Shared equally among the languages, and among the language pairs. They bound the memory.
TOKENIZER_LINES, DAN_PAIRS = 1_000_000, 200_000
_OWN_NAMES = {FILE_NAME, *KINDS, "token_counts.npy", "train", "held_out"}


@dataclass(frozen=True)
class Sizes:
    vocabulary: int = 95_000
    held_out: int = 200  # rows of each group
    block_tokens: int = BLOCK_TOKENS
    shard_bytes: int = SHARD_BYTES
    new_pieces: int = 0  # to add to a given tokenizer
    trim: bool = False  # whether it loses the pieces that the corpus does not use


def prepare(
    corpus: Path,
    out: Path,
    sizes: Sizes,
    tokenizer: Tokenizer | None = None,
    languages: Collection[str] = (),
    workers: int = 1,
) -> Manifest:
    texts, unused = find_sources(corpus, languages)
    for path in unused:
        say(f"not used, as its name or place fits no pattern: {path}")
    _check_replaceable(out)
    out = out.resolve()
    with (
        exclusive(out.with_name(f".{out.name}.lock"), out),
        whole(out) as root,
    ):
        root.mkdir()
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            keys = {text: Path(scratch, f"{number}.npy") for number, text in enumerate(texts)}
            surveys, lines = _survey_all(keys, sizes.held_out, workers)
            given = tokenizer
            tokenizer = (
                _fitted(given, lines, sizes) if given else _new_tokenizer(lines, sizes.vocabulary)
            )
            held_out = _held_out_sentences(surveys)
            dan = _new_dan(surveys, held_out, tokenizer)
            write = partial(_write_group, root, sizes, tokenizer, dan)
            groups, token_counts = [], np.zeros(len(tokenizer), np.int64)
            with ahead(
                lambda text: write(text, surveys[text], held_out[text.languages], keys[text]),
                list(surveys),
                workers,
            ) as written:
                for group, counts in progress(written, len(surveys), "writing shards"):
                    groups.append(group)
                    token_counts += counts
        (root / tokenizer.file_name).write_bytes(tokenizer.content)
        np.save(root / "token_counts.npy", token_counts)
        manifest = Manifest(
            languages=tuple(sorted({language for group in groups for language in group.languages})),
            vocab_size=len(tokenizer),
            tokenizer=describe(root, tokenizer.file_name),
            token_counts=describe(root, "token_counts.npy"),
            groups=tuple(groups),
            edited_from=given.vocabulary if given and given is not tokenizer else None,
        )
        (root / FILE_NAME).write_text(manifest.dump(), encoding="utf-8")
    return manifest


def _check_replaceable(out: Path) -> None:
    names = {path.name for path in out.iterdir()} if out.exists() else set()
    if names and (FILE_NAME not in names or names - _OWN_NAMES):
        raise UserError(f"{out} holds files that `prepare` did not write; choose another --out")


def _survey_all(
    keys: dict[Collected, Path], held_out: int, workers: int
) -> tuple[dict[Collected, Survey], list[list[str]]]:
    """The survey of each text that is not empty, and each language's sample of lines."""
    lines = TOKENIZER_LINES // len({language for text in keys for language in text.languages})
    pairs = DAN_PAIRS // max(1, sum(text.kind == "parallel" for text in keys))
    surveys = {}
    samples: dict[str, Sample[str]] = defaultdict(lambda: Sample(lines))
    with ahead(
        lambda t: survey(t, lines, pairs, held_out, keys[t]), list(keys), workers
    ) as results:
        for found, text in zip(progress(results, len(keys), "reading"), keys, strict=True):
            if not found.rows:
                say(f"not used, as it holds no text: {', '.join(map(str, chain(*text.sources)))}")
                continue
            for language, sample in found.lines.items():
                samples[language].merge(sample)
            surveys[text] = replace(found, lines={})
    if not surveys:
        raise UserError("every file of the corpus is empty")
    return surveys, [sample.items() for sample in samples.values()]


def _new_tokenizer(samples: list[list[str]], size: int) -> Tokenizer:
    lines = balance(samples)
    say(f"training the tokenizer on {len(lines):,} lines, equally from {len(samples)} language(s)")
    tokenizer = train_tokenizer(lines, size)
    if len(tokenizer) < size:
        say(
            f"this corpus cannot fill a vocabulary of {size}; "
            f"using the most it can, --vocab-size {len(tokenizer)}"
        )
    return tokenizer


def _fitted(tokenizer: Tokenizer, samples: list[list[str]], sizes: Sizes) -> Tokenizer:
    if sizes.new_pieces:
        tokenizer = extended(tokenizer, [*balance(samples), *chain(*samples)], sizes.new_pieces)
        say(f"extended the vocabulary to {len(tokenizer):,} pieces")
    if sizes.trim:
        tokenizer = trimmed(tokenizer, list(chain(*samples)))
        say(f"trimmed the vocabulary to {len(tokenizer):,} pieces")
    return tokenizer


def _held_out_sentences(surveys: dict[Collected, Survey]) -> dict[tuple[str, ...], set[int]]:
    """By languages, so that a pair held out of `parallel` is not trained on in `documents`."""
    hashes: dict[tuple[str, ...], set[int]] = defaultdict(set)
    for text, found in surveys.items():
        hashes[text.languages] |= {text_hash(s) for p in found.held_out for row in p for s in row}
    return hashes


def _new_dan(
    surveys: dict[Collected, Survey],
    held_out: dict[tuple[str, ...], set[int]],
    tokenizer: Tokenizer,
) -> DAN | None:
    corpora = []
    for text, found in surveys.items():
        for rows in without([tuple(found.pairs)], held_out[text.languages], Counter()):
            first, second = map(tokenizer.encode, zip(*rows, strict=True), text.languages)
            corpora.append((first, second))
    return train_dan(corpora, len(tokenizer)) if corpora else None


def _write_group(
    root: Path,
    sizes: Sizes,
    tokenizer: Tokenizer,
    dan: DAN | None,
    text: Collected,
    found: Survey,
    held_out: set[int],
    keys: Path,
) -> tuple[Group, NDArray[np.int64]]:
    dan = dan if text.kind == "parallel" else None
    listed, dropped = np.load(keys), Counter[str]()
    train, test = (
        BlockMaker(tokenizer, text.languages, dan, listed, sizes.block_tokens) for _ in range(2)
    )
    # A block never spans two sources, so a negative's style cannot give it away.
    blocks = chain.from_iterable(
        train.blocks(without(read_passages(text.kind, paths, dropped), held_out, dropped))
        for paths in text.sources
    )
    shards = tuple(write_shards(blocks, text.kind, root, f"train/{text.name}", sizes.shard_bytes))
    tests = tuple(
        write_shards(test.blocks(found.held_out), text.kind, root, f"held_out/{text.name}")
    )
    negatives = sum(shard.negatives for shard in shards)
    group = Group(
        text.kind,
        text.languages,
        sentences=train.rows,
        tokens=int(train.token_counts.sum()),
        unknown_tokens=int(train.token_counts[tokenizer.specials.unknown]),
        held_out_sentences=test.rows,
        dropped=dict(+dropped),
        dan=DanScores(*(train.scores / negatives).round(4).tolist()) if negatives else None,
        train=shards,
        held_out=tests,
    )
    return group, train.token_counts

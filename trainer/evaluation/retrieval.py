"""Sentence retrieval, as in XTREME: is a sentence's nearest neighbour its translation?"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer.base.address import Address, is_remote
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.languages import matching, standard
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.manifest import FILE_NAME
from unicoder.trainer.data.plan import validation_groups
from unicoder.trainer.formats.listing import corpus_listing, reading_of
from unicoder.trainer.formats.naming import read_name
from unicoder.trainer.formats.sources import Found, find_pairs
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.inference.embedder import Embedder, Ids, unit_rows
from unicoder.trainer.tokenizer import Tokenizer

Pairs = dict[tuple[str, str], list[tuple[Ids, Ids]]]  # by the two languages
Sides = dict[str, Sequence[Ids]]  # the sentences of some pairs, by language
_QUERIES_AT_ONCE = 1024


def accuracy(first: NDArray[np.float32], second: NDArray[np.float32]) -> float:
    """The percentage of rows whose nearest by cosine is the other's same row, both ways round."""
    first, second = unit_rows(first), unit_rows(second)
    hits = 0
    for queries, candidates in ((first, second), (second, first)):
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            nearest = (queries[start : start + _QUERIES_AT_ONCE] @ candidates.T).argmax(1)
            hits += int((nearest == start + np.arange(len(nearest))).sum())
    return 100 * hits / (2 * len(first))


def accuracies(
    embedder: Embedder, pairs: dict[str, Sides], layers: Sequence[int]
) -> dict[int, dict[str, float]]:
    """Returns each layer's accuracy on each of the named sets of pairs."""
    results: dict[int, dict[str, float]] = {layer: {} for layer in layers}
    for name, sides in progress(sorted(pairs.items()), len(pairs), "retrieval"):
        first, second = (embedder.embed_ids(ids, lang, layers) for lang, ids in sides.items())
        for layer, x, y in zip(layers, first, second, strict=True):
            results[layer][name] = accuracy(x, y)
    return results


def named_pairs(
    embedder: Embedder,
    paths: Sequence[str],
    layer: int,
    most_pairs: int | None,
    languages: Sequence[str],
    hints: Hints,
) -> dict[str, Sides]:
    """Reads and tokenises the pairs that are in the model's languages."""
    if prepared := prepared_data(paths, embedder.tokenizer):
        pairs = held_out_pairs(prepared, most_pairs)
    else:
        found = find_pairs(list(map(Path, paths)), languages, hints)
        pairs = _file_pairs(found, embedder, most_pairs, layer)
    # Results are named for the side that varies. Tatoeba puts that one first.
    shared = set.intersection(*map(set, pairs)) if pairs else set()
    if len(shared) == 2:
        shared = set() if prepared else {next(iter(pairs))[1]}
    named: dict[str, Sides] = {}
    for pair, rows in sorted(pairs.items()):
        if has_languages(embedder.model.config, pair):
            first, second = zip(*rows[:most_pairs], strict=True)
            name = "-".join(language for language in pair if language not in shared)
            named[name] = {pair[0]: first, pair[1]: second}
    if not named:
        raise UserError(
            f"{', '.join(map(Address, paths))} has no pairs in the model's languages; expected "
            "files such as tatoeba.fra-eng.fra and .eng, or test.en-fr.tsv, or prepared data"
        )
    return named


def prepared_data(paths: Sequence[str], tokenizer: Tokenizer) -> Dataset | None:
    """Opens the prepared data that `paths` name, if they do. Its ids must be the `tokenizer`'s."""
    data = Address(next(filter(is_remote, paths), ", ".join(paths)))
    if paths[1:] and is_remote(data):
        raise UserError(f"{data} is prepared data, and must be the only --data")
    if not (is_remote(data) or Path(data, FILE_NAME).is_file()):
        return None
    if (dataset := Dataset(data)).tokenizer.vocabulary != tokenizer.vocabulary:
        raise UserError(
            f"{data} was prepared with another tokenizer than the model's; give files of pairs"
        )
    return dataset


def _file_pairs(found: Found, embedder: Embedder, most: int | None, layer: int) -> Pairs:
    """The files' pairs. Sets of the same two languages are pooled, whichever is named first."""
    for line in corpus_listing(found, map(reading_of, found.sources)):
        say(line)
    pairs: Pairs = defaultdict(list)
    encode, known = partial(embedder.encode, layer=layer), embedder.model.config.languages
    for source in found.sources:
        tags = [model_tag(tag, known) for tag in source.languages]
        # English comes second, as in Tatoeba's names. Any other pair keeps its name's order.
        order = ("", "en") if "en" in source.languages else read_name(source.files[0]).pair
        x, y = (1, 0) if order and order[1] == source.languages[0] else (0, 1)
        if (tags[y], tags[x]) in pairs:
            x, y = y, x
        for row in islice(filter(all, source.rows(Counter())), most):
            ids = encode([row[x]], tags[x])[0], encode([row[y]], tags[y])[0]
            pairs[tags[x], tags[y]].append(ids)
    for pair, rows in pairs.items():  # a repeat could never be told from its original
        pairs[pair] = list({(*map(tuple, row),): row for row in rows}.values())
        if repeats := len(rows) - len(pairs[pair]):
            say(f"{'-'.join(pair)}: {repeats:,} of {len(rows):,} pairs are repeats, and left out")
    return pairs


def has_languages(config: ModelConfig, languages: Sequence[str]) -> bool:
    """Whether the model can read the languages. If not, it says that they are skipped."""
    for language in languages:
        if config.language_embeddings and not matching(language, config.languages):
            say(f"skipping {'-'.join(languages)}: the model has no {language}")
            return False
    return True


def model_tag(tag: str, known: tuple[str, ...]) -> str:
    """A language's tag as the model spells it: Tatoeba's `cmn` may be its `zh`."""
    return matching(tag, known) or standard(tag)


def held_out_pairs(
    dataset: Dataset, most: int | None = None, validation_only: bool = False
) -> Pairs:
    pairs: Pairs = {}
    groups = dataset.manifest.pair_groups("held_out")
    if validation_only:
        groups = [groups[place] for place in validation_groups(groups)]
    for group in groups:
        first, second = group.languages
        blocks = (
            (dataset.block(shard, entry), entry["examples"])
            for shard in group.held_out
            for entry in dataset.index(shard)
        )
        rows = (
            (block.sentence(row, 0).tolist(), block.sentence(row, 1).tolist())
            for block, count in blocks
            for row in range(count)
        )
        pairs[first, second] = list(islice(rows, most))
    return pairs

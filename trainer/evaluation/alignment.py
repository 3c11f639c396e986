"""Word alignment: links from the states of two sentences' tokens, and their error rate."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.files import files_under
from unicoder.trainer.base.workers import in_bounded_chunks
from unicoder.trainer.evaluation.retrieval import has_languages, model_tag
from unicoder.trainer.formats.naming import read_name, why_not_data
from unicoder.trainer.formats.text import File, Hints, suffix_of
from unicoder.trainer.formats.word_links import Gold, Links, read_gold
from unicoder.trainer.inference.embedder import Embedder, unit_rows

Method = Literal["softmax", "nearest"]
Words = Sequence[Sequence[str]]  # of a sentence and of its translation
PAIRS_AT_ONCE, LEAST_SHARE = 256, 1e-3


def cosines(x: NDArray[np.float32], y: NDArray[np.float32]) -> NDArray[np.float32]:
    products: NDArray[np.float32] = unit_rows(x) @ unit_rows(y).mT
    return products


def mutual_neighbours(scores: NDArray[np.float32]) -> Links:
    if not scores.size:
        return set()
    back = scores.argmax(0)
    return {(i, int(j)) for i, j in enumerate(scores.argmax(1)) if back[j] == i}


def token_links(x: NDArray[np.float32], y: NDArray[np.float32], method: Method) -> Links:
    """Links two sentences' tokens, given their states.

    `softmax` is awesome-align's (Dou and Neubig, 2021): each token must take more than a small
    share of the other's attention. By `nearest`, each must be the other's nearest by cosine.
    """
    if method == "nearest" or not (len(x) and len(y)):
        return mutual_neighbours(cosines(x, y))
    shares = np.minimum(*(softmax(x @ y.T, axis) for axis in (0, 1)))
    return {(i, j) for i, j in np.argwhere(shares > LEAST_SHARE).tolist()}


def error_rate(found: Sequence[Links], gold: Sequence[Gold]) -> float:
    """Och and Ney's error rate of a corpus, in percent: 1 − (|A ∩ S| + |A ∩ P|) / (|A| + |S|)."""
    pairs = list(zip(found, gold, strict=True))
    right = sum(len(links & pair.sure) + len(links & pair.possible) for links, pair in pairs)
    return 100 * (1 - right / max(1, sum(len(links) + len(pair.sure) for links, pair in pairs)))


class Tokens(NamedTuple):
    """One side of a pair, after the model has read it."""

    states: NDArray[np.float32]  # [layers, tokens, hidden]
    words: list[int]  # the number of each token's word


def encoded_pairs(
    embedder: Embedder, pairs: Iterable[Words], languages: Sequence[str], layers: Sequence[int]
) -> Iterator[tuple[Words, Tokens, Tokens]]:
    # A token's states take far more memory than its text, so a chunk holds a tenth of the usual.
    for chunk in in_bounded_chunks(pairs, PAIRS_AT_ONCE, lambda p: 10 * sum(map(len, chain(*p)))):
        sides = []
        for side, language in enumerate(languages):
            texts = [embedder.tokenizer.encode(pair[side], language) for pair in chunk]
            states = embedder.token_states([list(chain(*t)) for t in texts], language, layers)
            numbers = ([n for n, ids in enumerate(t) for _ in ids] for t in texts)
            sides.append(list(map(Tokens, states, numbers)))
        yield from zip(chunk, *sides, strict=True)


def word_links(
    embedder: Embedder,
    pairs: Iterable[Words],
    languages: Sequence[str],
    layers: Sequence[int],
    method: Method,
) -> Iterator[tuple[Words, list[Links]]]:
    """Yields each pair with its links at each layer. Two words are linked if any tokens are."""
    for pair, x, y in encoded_pairs(embedder, pairs, languages, layers):
        by_layer = (token_links(a, b, method) for a, b in zip(x.states, y.states, strict=True))
        yield pair, [{(x.words[i], y.words[j]) for i, j in links} for links in by_layer]


def error_rates(
    embedder: Embedder,
    data: Sequence[str],
    layers: Sequence[int],
    most_pairs: int | None,
    languages: Sequence[str],
    hints: Hints,
    method: Method,
) -> dict[int, dict[str, float]]:
    """Each layer's error rate by language. Where a pair has several splits, on its test split."""
    given = list(map(Path, data))
    files: dict[tuple[str, ...], list[File]] = defaultdict(list)
    for path in chain(*(files_under(each) if each.is_dir() else [each] for each in given)):
        pair = languages if languages and path in given else read_name(path).pair or ()
        is_text = path in given or (suffix_of(path) in (".tsv", ".txt") and not why_not_data(path))
        if len(pair) == 2 and is_text and set(pair) <= set(languages or pair):
            known = embedder.model.config.languages
            files[tuple(model_tag(tag, known) for tag in pair)].append(hints.on(path))
        else:
            say(f"not used, as it is not a .tsv or .txt that is named for a wanted pair: {path}")
    one_source = len({source for source, _ in files}) == 1
    results: dict[int, dict[str, float]] = {layer: {} for layer in layers}
    for pair, paths in progress(sorted(files.items()), len(files), "alignment"):
        if not has_languages(embedder.model.config, pair):
            continue
        paths = [path for path in paths if read_name(path).split == "test"] or paths
        say(f"scoring {', '.join(path.name for path in paths)} as {'-'.join(pair)}")
        gold = list(islice(chain.from_iterable(map(read_gold, paths)), most_pairs))
        found = word_links(embedder, (each.words for each in gold), pair, layers, method)
        by_layer = zip(*(links for _, links in found), strict=True)
        for links, result in zip(by_layer, results.values(), strict=True):
            result[pair[1] if one_source else "-".join(pair)] = error_rate(links, gold)
    if not results[layers[0]]:
        raise UserError(
            f"{given[0]} has no links in the model's languages; expected a file such as "
            "gold.en-fr.tsv, or give --langs"
        )
    return results

"""`unicoder align`: the links between the words of each pair."""

from collections.abc import Iterable, Iterator, Sequence

from unicoder.trainer.base.console import say
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.evaluation.alignment import PAIRS_AT_ONCE, Method, Words, word_links
from unicoder.trainer.formats.readers import Row
from unicoder.trainer.formats.word_links import Links
from unicoder.trainer.inference.embedder import Embedder

UNSPACED = 20  # characters in the mean word, above which a text cannot have been cut into words
CROWDED = 1.5  # links for each word of the longer text; good links come to about 1


def aligned(
    embedder: Embedder, rows: Iterable[Row], languages: Sequence[str], layer: int, method: Method
) -> Iterator[tuple[Words, Links]]:
    """Yields each pair's words and links. At the end, it warns of what it could not link well."""
    room = embedder.model.config.positions - 2
    cut, linked, words, characters = 0, 0, [0, 0], [0, 0]
    for some in in_chunks(rows, PAIRS_AT_ONCE):
        pairs = [[text.split() for text in row] for row in some]
        links = word_links(embedder, pairs, languages, [layer], method)
        yield from zip(pairs, (only for (only,) in links), strict=True)
        linked += sum(len(only) for (only,) in links)
        for side, texts in enumerate(zip(*some, strict=True)):
            cut += sum(len(ids) > room for ids in embedder.tokenizer.encode(texts, languages[side]))
            words[side] += sum(len(pair[side]) for pair in pairs)
            characters[side] += sum(map(len, texts))
    if cut:
        say(f"warning: {cut:,} text(s) have over {room} tokens, and the words past those no links")
    if method == "softmax" and linked > CROWDED * max(words):
        say(f"warning: {linked / max(words):.1f} links a word are too many; try --method nearest")
    for language, count, length in zip(languages, words, characters, strict=True):
        if length > UNSPACED * count:
            say(f"warning: the {language} text has few spaces; cut it into words first")


def pharaoh(links: Links) -> str:
    return " ".join(f"{i}-{j}" for i, j in sorted(links))

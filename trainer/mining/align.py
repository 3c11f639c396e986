"""`unicoder align`: the links between the words of each pair."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice

from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.base.scripts import CHINESE_JAPANESE, SOUTHEAST_ASIAN
from unicoder.trainer.evaluation.alignment import Method, word_links
from unicoder.trainer.formats.pair_file import PairFile
from unicoder.trainer.formats.text import words_of
from unicoder.trainer.inference.lazy_model import LazyModel
from unicoder.trainer.inference.shared_work import Summary
from unicoder.trainer.mining.picture import MOST_WORDS, Picture

# The words of each script without spaces have, on average, fewer letters than this.
WORD_LENGTHS = {CHINESE_JAPANESE: 4, SOUTHEAST_ASIAN: 10}
LONGEST = 20_000  # characters of a text, as all its tokens are compared with all the other's
MOST_LINKS = 1.5  # for each word of the longer text; good links come to about 1


def check_pairs(pairs: PairFile, picture: Picture | None) -> int:
    """Counts the pairs, and refuses any that cannot be aligned, or drawn."""
    count = 0
    for count, row in enumerate(pairs, 1):
        if max(map(len, row)) > LONGEST:
            raise UserError(f"pair {count:,} has a side of over {LONGEST:,} characters; divide it")
    if picture:
        if picture.number > count:
            raise UserError(f"--pair {picture.number}: the pairs are numbered 1 to {count:,}")
        row = next(islice(pairs, picture.number - 1, None))
        if not all(0 < len(words_of(text)) <= MOST_WORDS for text in row):
            raise UserError(
                f"pair {picture.number} has a side that is empty or has over {MOST_WORDS} words; "
                "choose another to draw with --pair"
            )
    for side, language in enumerate(pairs.languages):
        if _is_unsegmented(row[side] for row in pairs):
            raise UserError(
                f"the {language} text has too few spaces to show its words, which links are "
                "counted in; put a space between its words, or its characters"
            )
    return count


def _is_unsegmented(texts: Iterable[str]) -> bool:
    """Whether over a quarter of the text is in a script without spaces, and in overlong words."""
    characters, letters, words = 0, Counter[object](), Counter[object]()
    for text in texts:
        characters += len(text)
        for script in WORD_LENGTHS:
            if found := script.findall(text):
                letters[script] += len(found)
                words[script] += sum(bool(script.search(word)) for word in words_of(text))
    return any(
        letters[script] > max(length * words[script], characters / 4)
        for script, length in WORD_LENGTHS.items()
    )


def align(
    pairs: PairFile,
    count: int,
    model: LazyModel,
    method: Method,
    out: OutputFile,
    picture: Picture | None,
) -> Summary:
    """Writes a line of links, in Pharaoh's format, for each of the `count` pairs."""
    model.check_pairs(pairs)
    layers = [model.embedder.word_layer(model.layer)]
    split = ([words_of(text) for text in row] for row in progress(pairs, count, "aligning"))
    found = word_links(model.embedder, split, pairs.languages, layers, method)
    total_links = total_words = 0
    with out.writing() as draft, draft.open("w") as file:
        for number, (words, (links,)) in enumerate(found, 1):
            print(*(f"{i}-{j}" for i, j in sorted(links)), file=file)
            total_links += len(links)
            total_words += max(map(len, words))
            if picture and number == picture.number:
                picture.draw(words, links)
    if method == "softmax" and total_links > MOST_LINKS * total_words:
        ratio = total_links / total_words
        say(f"warning: {ratio:.1f} links a word are too many; leave out --method softmax")
    direction = " to ".join(pairs.languages)
    say(f"wrote {total_links:,} links of {count:,} pairs, from {direction}, to {out.path}")
    return {"languages": list(pairs.languages), "pairs": count, "links": total_links}

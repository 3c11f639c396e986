"""The demo's text: sentences in five languages, put together from a table of phrases.

Real text needs far more than a minute to learn from. Here the phrases recur, and so a tiny model
can learn which translates which, and match sentences that it has never seen.
"""

import random
from collections.abc import Iterator
from itertools import product
from pathlib import Path

LANGUAGES, TOPICS = ("en", "fr", "ru", "sw", "zh"), ("food", "work", "leisure")
PAIRS, DOCUMENTS, LINES, TRAIN, TEST = 2000, 300, 600, 600, 300  # sentences of each kind
Phrase = dict[str, str]  # its `kind`, and its words in each language
Sentence = tuple[Phrase, ...]  # who does what, where and when


def demo_files() -> Iterator[tuple[str, str]]:
    """Yields the name and text of each file in `corpus/` and `labelled/`."""
    header, *rows = Path(__file__).with_name("phrases.tsv").read_text("utf-8").splitlines()
    phrases = [dict(zip(header.split("\t"), row.split("\t"), strict=True)) for row in rows]
    slots = [
        [p for p in phrases if p["kind"] in kinds]
        for kinds in (["who"], TOPICS, ["where"], ["when"])
    ]
    sentences = list(product(*slots))
    random.Random(0).shuffle(sentences)

    def take(count: int) -> list[Sentence]:
        return [sentences.pop() for _ in range(count)]

    train, test = take(TRAIN), take(TEST)
    yield "labelled/train.en.tsv", _table(train, "en")
    for language in LANGUAGES:
        yield f"labelled/test.{language}.tsv", _table(test, language)
        yield f"corpus/mono/{language}/phrases.txt", _lines(take(LINES), language)
    for other in LANGUAGES[1:]:
        for kind, some in (("parallel", take(PAIRS)), ("documents", take(DOCUMENTS))):
            for side in ("en", other):
                yield (
                    f"corpus/{kind}/phrases.en-{other}.{side}",
                    _lines(some, side, kind == "documents"),
                )


def sample_sentences(each: int = 50) -> list[str]:
    """Returns some sentences in each of the languages."""
    texts = (text for name, text in demo_files() if name.startswith("corpus/mono/"))
    return [line for text in texts for line in text.splitlines()[:each]]


def _text(sentence: Sentence, language: str) -> str:
    who, what, where, when = (phrase[language] for phrase in sentence)
    text = f"{who}{when}{where}{what}。" if language == "zh" else f"{who} {what} {where} {when}."
    return text[0].upper() + text[1:]


def _lines(sentences: list[Sentence], language: str, in_documents: bool = False) -> str:
    return "".join(
        _text(sentence, language) + ("\n\n" if in_documents and not number % 6 else "\n")
        for number, sentence in enumerate(sentences, 1)
    )


def _table(sentences: list[Sentence], language: str) -> str:
    rows = (f"{_text(sentence, language)}\t{sentence[1]['kind']}\n" for sentence in sentences)
    return "".join(["text\tlabel\n", *rows])

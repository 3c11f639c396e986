"""The tests' sample: 48 six-sentence stories in five languages, line-aligned.

All the text and its translations are model-written, and no native speaker has checked them.
"""

import re
from pathlib import Path

PAIRS = (("en", "fr"), ("en", "ru"), ("en", "hi"), ("en", "zh"), ("fr", "ru"))
_FAMILY = re.compile(r"\b((grand)?(mother|father)|sister|brother|family|children|boy|girl|son)\b")


def _stories() -> dict[str, list[str]]:
    return {
        path.suffixes[0][1:]: path.read_text(encoding="utf-8").strip().split("\n\n")
        for path in sorted(Path(__file__).parent.glob("stories.*.txt"))
    }


def write_sample_labels(folder: Path) -> None:
    """Whether a sentence names a relative or a child, by its English words. Half of them do."""
    lines = {language: "\n".join(told).split("\n") for language, told in _stories().items()}
    named = [row for row, line in enumerate(lines["en"]) if _FAMILY.search(line)]
    others = [row for row in range(len(lines["en"])) if row not in named][::2]
    rows = sorted(row for pair in zip(named, others, strict=False) for row in pair)
    folder.mkdir(parents=True, exist_ok=True)
    for language, texts in lines.items():
        for split, chosen in (("train", rows[40:]), ("test", rows[:40])):
            table = [f"{texts[row]}\t{'family' if row in named else 'other'}\n" for row in chosen]
            path = folder / f"{split}.{language}.tsv"
            path.write_text("".join(["text\tlabel\n", *table]), encoding="utf-8")


def write_sample_corpus(corpus: Path) -> None:
    """In the layout that `prepare` reads.

    Each story is used as one kind of text only, so that no kind's held-out part is in another's.
    """
    stories = _stories()

    def write(name: str, chosen: list[str], between: str) -> None:
        (corpus / name).parent.mkdir(parents=True, exist_ok=True)
        (corpus / name).write_text(between.join(chosen) + "\n", encoding="utf-8")

    for language, told in stories.items():
        write(f"mono/{language}/stories.txt", told[::4], "\n\n")
    for pair in PAIRS:
        for language in pair:
            name = f"stories.{'-'.join(pair)}.{language}"
            write(f"documents/{name}", stories[language][2::4], "\n\n")
            write(f"parallel/{name}", stories[language][1::2], "\n")

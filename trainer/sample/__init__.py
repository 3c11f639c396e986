"""The bundled sample: the same short stories in five languages, all model-written."""

from pathlib import Path

PAIRS = (("en", "fr"), ("en", "ru"), ("en", "hi"), ("en", "zh"), ("fr", "ru"))


def write_sample_corpus(corpus: Path) -> None:
    """In the layout that `prepare` reads.

    Each story is used as one kind of text only, so that no kind's held-out part is in another's.
    """
    stories = {
        path.suffixes[0][1:]: path.read_text(encoding="utf-8").strip().split("\n\n")
        for path in sorted(Path(__file__).parent.glob("stories.*.txt"))
    }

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

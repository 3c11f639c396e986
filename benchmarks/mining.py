"""How well `mine` and `score` do on translations and faults that are planted among real pairs.

python -m benchmarks.mining mine MODEL FILE [FILE …]     # each is one side, as news.en-de.de.gz
python -m benchmarks.mining score MODEL FILE OTHER       # OTHER is FILE in a third language
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import unicoder
from unicoder.trainer.base.console import markdown
from unicoder.trainer.formats.naming import read_name
from unicoder.trainer.formats.text import lines

PLANTED, UNRELATED = 200, 800
CLEAN, OF_EACH_FAULT = 600, 50


def pairs_of(side: Path) -> tuple[str, dict[str, str]]:
    """Returns a file's language, and its sentences by their English, with none twice."""
    language = read_name(side).language or ""
    english = side.with_name(side.name.replace(f".{language}.", ".en."))
    pairs = dict(zip(lines(side), lines(english), strict=True))
    return language, {x: y for y, x in pairs.items() if x and y and x != y}


def run(name: str, model: str, language: str, *sides: list[str]) -> tuple[list[dict], float]:
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.txt") for number in (1, 2)]
        for path, side in zip(paths, sides, strict=True):
            path.write_text("".join(f"{line}\n" for line in side), encoding="utf-8")
        out, command = Path(folder, "out.jsonl"), getattr(unicoder, name)
        result = command(*paths, model=model, langs=["en", language], out=out)
        return list(map(json.loads, lines(out))), result["min_score"]


def mine(model: str, side: Path, rng: random.Random) -> list[str]:
    language, pairs = pairs_of(side)
    chosen = rng.sample(list(pairs), PLANTED + 2 * UNRELATED)
    first, second = chosen[: PLANTED + UNRELATED], chosen[:PLANTED] + chosen[-UNRELATED:]
    piles = sorted(first), sorted(map(pairs.__getitem__, second))
    found, _ = run("mine", model, language, *piles)
    right = sum(pairs.get(row["en"]) == row[language] for row in found)
    shares = right / max(1, len(found)), right / PLANTED, 2 * right / (len(found) + PLANTED)
    return [side.name, *(f"{100 * share:.1f}" for share in shares)]


def planted_faults(
    pairs: dict[str, str], others: dict[str, str], rng: random.Random
) -> list[tuple[str, str, str]]:
    """Returns rows of a kind and two sentences, from a stretch of the corpus, in its order."""
    english = [x for x in pairs if x in others]
    start = rng.randrange(len(english) - CLEAN - 4 * OF_EACH_FAULT)
    kinds = ["clean"] * CLEAN + ["shifted", "copied", "truncated", "wrong language"] * OF_EACH_FAULT
    rng.shuffle(kinds)
    rows = []
    for kind, x, following in zip(kinds, english[start:], english[start + 1 :], strict=False):
        y = pairs[x]
        cut = y[: round(len(y) * rng.uniform(0.3, 0.6))]
        spoilt = {"shifted": pairs[following], "copied": x, "truncated": cut}
        rows.append((kind, x, (spoilt | {"clean": y, "wrong language": others[x]})[kind]))
    return rows


def score(model: str, side: Path, other: Path, rng: random.Random) -> list[list[str]]:
    language, pairs = pairs_of(side)
    kinds, *sides = zip(*planted_faults(pairs, pairs_of(other)[1], rng), strict=True)
    rows, threshold = run("score", model, language, *map(list, sides))
    kept = Counter(
        k for k, row in zip(kinds, rows, strict=True) if float(row["score"]) >= threshold
    )
    return [[kind, f"{100 * kept[kind] / n:.1f}"] for kind, n in sorted(Counter(kinds).items())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["mine", "score"])
    parser.add_argument("model")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    model, files, rng = arguments.model, arguments.files, random.Random(arguments.seed)
    if arguments.command == "mine":
        print(markdown(["", "precision", "recall", "F1"], [mine(model, f, rng) for f in files]))
    else:
        print(markdown(["pairs", "kept, %"], score(model, *files, rng)))


if __name__ == "__main__":
    main()

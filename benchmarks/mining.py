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

PILE, SHARES = 1000, (0, 0.2, 0.75)  # sentences a side; the shares of them that have a partner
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


def mine(model: str, side: Path, share: float, rng: random.Random) -> list[str]:
    language, pairs = pairs_of(side)
    size = min(PILE, int(len(pairs) / (2 - share)))
    planted = int(share * size)
    chosen = rng.sample(list(pairs), 2 * size - planted)
    piles = sorted(chosen[:size]), sorted(pairs[x] for x in chosen[:planted] + chosen[size:])
    found, threshold = run("mine", model, language, *piles)
    right = sum(pairs.get(row["en"]) == row[language] for row in found)
    shares = (
        (right / len(found), right / planted, 2 * right / (len(found) + planted)) if right else ()
    )
    figures = [f"{100 * each:.1f}" for each in shares] or [""] * 3
    return [side.name, f"{planted} of {size}", f"{threshold:.2f}", str(len(found)), *figures]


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
        rows = [mine(model, file, share, rng) for file in files for share in SHARES]
        print(markdown(["", "planted", "threshold", "kept", "precision", "recall", "F1"], rows))
    else:
        print(markdown(["pairs", "kept, %"], score(model, *files, rng)))


if __name__ == "__main__":
    main()

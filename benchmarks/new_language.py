"""What a model knows of a language, and has kept of the others: on SIB-200, news and Tatoeba."""

import argparse
import csv
from pathlib import Path

from sklearn.linear_model import LogisticRegression
from xopen import xopen

import unicoder
from unicoder.trainer.base.console import markdown
from unicoder.trainer.evaluation.retrieval import accuracy
from unicoder.trainer.inference.embedder import Embedder


def topics(folder: Path, split: str) -> tuple[list[str], list[str]]:
    """Returns a split's sentences and their topics, in an order that all languages share."""
    with xopen(next(folder.glob(f"{split}.tsv*"))) as file:
        rows = sorted(csv.DictReader(file, delimiter="\t"), key=lambda row: row["index_id"])
    return [row["text"] for row in rows], [row["category"] for row in rows]


def scores(name: str, arguments: argparse.Namespace) -> dict[str, float]:
    model, found = Embedder.open(name), {}  # `load` would refuse a script that it lacks
    texts, labels = topics(arguments.sib / "eng_Latn", "train")
    classifier = LogisticRegression(max_iter=1000).fit(model.embed(texts), labels)
    english = model.embed(topics(arguments.sib / "eng_Latn", arguments.split)[0])
    for language in arguments.languages:
        texts, labels = topics(arguments.sib / language, arguments.split)
        vectors = model.embed(texts)
        found[f"{language} retrieval"] = accuracy(vectors, english)
        found[f"{language} topics"] = 100 * classifier.score(vectors, labels)
    for path in arguments.search:
        found[path.name] = unicoder.evaluate("search", model=name, data=path)["ndcg@10"]
    if data := arguments.tatoeba:
        tatoeba = unicoder.evaluate("retrieval", model=name, data=data, skip_untrained=True)
        found["Tatoeba"] = tatoeba["average"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--sib", type=Path, required=True, metavar="DIR")
    parser.add_argument("--languages", nargs="+", required=True, help="such as hau_Latn")
    parser.add_argument("--split", choices=["dev", "test"], default="dev")
    parser.add_argument("--search", type=Path, nargs="+", default=[], metavar="FILE")
    parser.add_argument("--tatoeba", metavar="DIR")
    arguments = parser.parse_args()
    results = {name: scores(name, arguments) for name in arguments.models}
    rows = [[name, *(f"{v:.1f}" for v in own.values())] for name, own in results.items()]
    print(markdown(["%", *results[arguments.models[0]]], rows))


if __name__ == "__main__":
    main()

import json
from argparse import Namespace
from statistics import fmean

from unicoder.trainer.console import table
from unicoder.trainer.embedder import Embedder
from unicoder.trainer.evaluation.retrieval import evaluate_retrieval


def run(arguments: Namespace) -> None:
    embedder = Embedder.open(arguments.model)
    results = evaluate_retrieval(embedder, arguments.data, arguments.layer, arguments.max_pairs)
    average = fmean(results.values())
    if arguments.json:
        print(json.dumps({"languages": results, "average": average}))
    else:
        rows = [*results.items(), ("average", average)]
        print(table(["language", "accuracy"], [(name, f"{value:.1f}") for name, value in rows]))

import json
from argparse import Namespace
from statistics import fmean

from unicoder.trainer.base.console import table
from unicoder.trainer.evaluation.alignment import evaluate_alignment
from unicoder.trainer.evaluation.retrieval import evaluate_retrieval
from unicoder.trainer.inference.embedder import Embedder

BENCHMARKS = {
    "retrieval": (evaluate_retrieval, "accuracy"),
    "alignment": (evaluate_alignment, "error rate"),
}


def run(arguments: Namespace) -> None:
    embedder, sweep = Embedder.open(arguments.model), arguments.layer == "all"
    layers = range(embedder.model.config.layers + 1) if sweep else [embedder.layer(arguments.layer)]
    evaluate, measure = BENCHMARKS[arguments.benchmark]
    results = evaluate(embedder, arguments.data, layers, arguments.max_pairs)
    if arguments.json:
        reports = [{"languages": found, "average": fmean(found.values())} for found in results]
        print(json.dumps({"layers": dict(enumerate(reports))} if sweep else reports[0]))
        return
    columns = [found | {"average": fmean(found.values())} for found in results]
    rows = [[name, *(f"{column[name]:.1f}" for column in columns)] for name in columns[0]]
    print(table([f"{measure} at layer", *map(str, layers)], rows))

"""Cross-lingual search on XQuAD: each language's questions look for the English passages."""

import argparse
from pathlib import Path
from statistics import fmean

from unicoder.trainer.base.console import table
from unicoder.trainer.evaluation.search import DEPTH, Index, measure, rank_by_bm25
from unicoder.trainer.formats.search import read_search_data
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.inference.lazy_model import LazyModel
from unicoder.trainer.inference.passages import SearchTokenizer

OTHERS = ["ar", "de", "el", "es", "hi", "ru", "th", "tr", "vi", "zh"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("xquad", type=Path, help="a folder that has xquad.<language>.json")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--precision", default="fp32")
    arguments = parser.parse_args()
    files = sorted(arguments.xquad.glob("xquad.*"))
    sets = {lang: read_search_data(files, [lang, "en"], Hints()) for lang in ["en", *OTHERS]}
    scores = {"BM25": {lang: measure(data, rank_by_bm25(data)) for lang, data in sets.items()}}
    names = list(sets["en"].documents)
    for name in arguments.models:
        model, scores[name] = LazyModel(name, arguments.precision).embedder, {}
        ids = SearchTokenizer(
            model.model.config, model.tokenizer, [None, None], model.vector_layer(None)
        )
        index = Index(model, ids, sets["en"].documents.values())
        for lang, data in sets.items():
            found = index.search(index.embed(list(data.queries.values())), DEPTH)
            hits = ({names[hit.document]: hit.score for hit in own} for own in found)
            scores[name][lang] = measure(data, dict(zip(data.queries, hits, strict=True)))
    rows = [
        [
            name,
            *(f"{own[lang]['ndcg@10']:.1f}" for lang in sets),
            f"{fmean(own[lang]['ndcg@10'] for lang in OTHERS):.1f}",
        ]
        for name, own in scores.items()
    ]
    print(table(["nDCG@10", *sets, "mean of others"], rows))


if __name__ == "__main__":
    main()

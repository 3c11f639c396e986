"""XLM-R continued with equal tokens: by our recipes, by XLM's objectives, and by the five."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import unicoder
from benchmarks.experiment import FIVE, average, kept, prepare, train
from unicoder.trainer.base.console import markdown
from unicoder.trainer.base.files import files_under

LAYER = 8
# The output layer needs all twelve blocks; their sequences are long, so a batch has fewer.
MASKED = ["--recipe", "paper", "--freeze-embeddings", "--lr", 5e-5, "--warmup", 10]
MASKED += ["--batch-size", 10, "--objectives"]
LONG = ["--recipe", "adapt-long", "--language-shares", "sw=4"]
RUNS: dict[str, list[object]] = {
    "adapt": ["--recipe", "adapt"],
    "adapt-long": [*LONG],
    "taught": [*LONG, "--teacher", "sentence-transformers/LaBSE"],
    "mlm,tlm": [*MASKED, "mlm,tlm"],
    "five": [*MASKED, FIVE],
}


def split_off(corpus: Path, source: str, out: Path) -> tuple[Path, Path]:
    """Links to the corpus less one source, and to that source's pairs."""
    for path in files_under(corpus):
        name = path.relative_to(corpus)
        link = out / ("unseen" if name.name.startswith(f"{source}.") else "corpus") / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(path.resolve())
    return out / "corpus", out / "unseen"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--tatoeba", required=True, metavar="DIR")
    parser.add_argument("--alignments", required=True, metavar="DIR")
    parser.add_argument("--leave-out", default="flores", metavar="SOURCE", help="to test on")
    parser.add_argument("--model", default="FacebookAI/xlm-roberta-base")
    parser.add_argument("--out", type=Path, default=Path("runs/adapt"))
    parser.add_argument("--tokens", type=int, default=500_000, help="for each run")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=["adapt", "mlm,tlm", "five"])
    arguments = parser.parse_args()
    corpus, unseen = split_off(arguments.corpus, arguments.leave_out, arguments.out)
    data = prepare(corpus, arguments.out / "data", "--tokenizer", arguments.model)

    def measure(name: str) -> dict[str, Any]:
        tokens, trained = 0, arguments.out / name
        if name in RUNS:
            flags = ["--init-from", arguments.model, "--eval-every", 0, *RUNS[name]]
            tokens = train(trained, data, arguments.tokens, flags)
        model = trained if name in RUNS else arguments.model
        evaluate = partial(unicoder.evaluate, model=model, layer=LAYER, skip_untrained=True)
        return {
            "tokens": tokens,
            "tatoeba": evaluate("retrieval", data=arguments.tatoeba)["languages"],
            "unseen": evaluate("retrieval", data=unseen, max_pairs=200)["languages"],
            "links": evaluate("alignment", data=arguments.alignments)["languages"],
        }

    results = {
        name: kept(arguments.out / f"{name}.json", partial(measure, name))
        for name in ["XLM-R", *arguments.runs]
    }
    columns = list(results.values())
    rows = [
        ["training tokens", *(f"{column['tokens']:,}" for column in columns)],
        *(
            [language, *(f"{c['tatoeba'][language]:.1f}" for c in columns)]
            for language in columns[0]["tatoeba"]
        ),
        ["Tatoeba, average", *(f"{average(column['tatoeba']):.1f}" for column in columns)],
        [
            f"{arguments.leave_out}, average",
            *(f"{average(column['unseen']):.1f}" for column in columns),
        ],
        ["alignment error", *(f"{average(column['links']):.1f}" for column in columns)],
    ]
    print(markdown(["", *results], rows))


if __name__ == "__main__":
    main()

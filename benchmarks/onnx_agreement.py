"""How often the ONNX export of a classifier or a tagger gives the model's own prediction.

A tagged sentence agrees only if all its words do. Texts that the export would cut are left out.
"""

import argparse
from pathlib import Path

import numpy as np

from unicoder.trainer.base.console import table
from unicoder.trainer.export.onnx import open_export
from unicoder.trainer.formats.labelled_sets import Request
from unicoder.trainer.formats.naming import Named
from unicoder.trainer.formats.tag_schemes import tag_label
from unicoder.trainer.inference.lazy_model import LazyModel
from unicoder.trainer.tasks import task_of
from unicoder.trainer.tasks.tag import SPACES, allowed_after, likeliest_tags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("export", type=Path)
    parser.add_argument("tests", type=Path, nargs="+", help="labelled files")
    arguments, rows = parser.parse_args(), []
    model = LazyModel(arguments.model, "fp32").embedder
    task, labels = task_of(model.model.config), model.model.config.labels
    session, tokenizer = open_export(arguments.export)

    def served(text: str) -> str | None:
        tags = task.head == "tagger"
        tokens = tokenizer.encode(text.split("\t") if tags else text, is_pretokenized=tags)
        if tokens.overflowing:
            return None
        inputs = {"input_ids": [tokens.ids], "attention_mask": [tokens.attention_mask]}
        ((logits,),) = session.run(None, inputs)
        if not tags:
            return labels[int(logits.argmax())]
        spans = filter(None, map(tokens.word_to_tokens, range(text.count("\t") + 1)))
        places = [at + (end > at + 1 and tokens.tokens[at] in SPACES) for at, end in spans]
        return tag_label([labels[n] for n in likeliest_tags(logits[places], allowed_after(labels))])

    for file in arguments.tests:
        (items,) = task.files.read(file, Named(), Request()).parts.values()
        ours = task.predict_labels(model, items, "en")
        both = zip(ours, (served(item.first) for item in items), strict=True)
        same = [label == theirs for (label, _), theirs in both if theirs is not None]
        rows.append([file.name, len(same), f"{100 * np.mean(same):.1f}"])
    print(table(["test", "examples", "agree"], rows))


if __name__ == "__main__":
    main()

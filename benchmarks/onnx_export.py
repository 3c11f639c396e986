"""An ONNX export of a sentence encoder beside `sentence-transformers` in fp32, on one thread.

It embeds both sides of each Tatoeba test, in turns, in batches of 32 that are sorted by length.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from unicoder.trainer.base.console import table
from unicoder.trainer.evaluation.margin import Floats
from unicoder.trainer.export.onnx import open_export
from unicoder.trainer.formats.text import lines
from unicoder.trainer.inference.embedder import unit_rows


def served(folder: Path) -> Callable[[list[str]], Floats]:
    session, tokenizer = open_export(folder)

    def embed(texts: list[str]) -> Floats:
        order, parts = np.argsort(list(map(len, texts))), []
        for first in range(0, len(texts), 32):
            batch = tokenizer.encode_batch([texts[at] for at in order[first : first + 32]])
            ids, mask = [e.ids for e in batch], [e.attention_mask for e in batch]
            parts += session.run(None, {"input_ids": ids, "attention_mask": mask})
        return np.concatenate(parts)[np.argsort(order)]

    return embed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("export", type=Path)
    parser.add_argument("files", type=Path, nargs="+", help="each test's two sides")
    arguments, rows = parser.parse_args(), []
    torch.set_num_threads(1)
    sides = SentenceTransformer(arguments.model, device="cpu").encode, served(arguments.export)
    for pair in zip(arguments.files[::2], arguments.files[1::2], strict=True):
        texts, vectors, speeds = [line for file in pair for line in lines(file)], [], []
        for embed in sides:
            embed(texts[:64])
            started = time.process_time()
            vectors.append(unit_rows(embed(texts)))
            speeds.append(len(texts) / (time.process_time() - started))
        accuracies = []
        for own in vectors:
            scores = own[: len(own) // 2] @ own[len(own) // 2 :].T
            hits = [scores.argmax(axis) == np.arange(len(scores)) for axis in (0, 1)]
            accuracies.append(f"{100 * np.mean(hits):.1f}")
        cosine = (vectors[0] * vectors[1]).sum(1).mean()
        figures = f"{cosine:.4f}", *(f"{s:.0f}" for s in speeds), f"{speeds[1] / speeds[0]:.1f}"
        rows.append([pair[0].name, *accuracies, *figures])
    header = ["test", "fp32 retrieval", "export's", "cosine", "fp32 a second", "export's", "ratio"]
    print(table(header, rows))


if __name__ == "__main__":
    main()

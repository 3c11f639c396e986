"""Measures how well the languages are aligned during training, by held-out retrieval."""

from statistics import fmean

import numpy as np

from unicoder.trainer.evaluation.alignment import cosines
from unicoder.trainer.evaluation.retrieval import Pairs, accuracy
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.runtime.metrics import Pictures

LEGIBLE = 12  # tokens a side, in the heat map's pair


def held_out_retrieval(
    embedder: Embedder, pairs: Pairs
) -> tuple[dict[str, float], Pictures | None]:
    if not pairs:
        return {}, None
    layer, tokenizer = embedder.layer(None), embedder.tokenizer
    values, vectors, labels = {}, [], []
    for languages, rows in pairs.items():
        for side, language in zip(zip(*rows, strict=True), languages, strict=True):
            vectors.append(embedder.embed_ids(side, language, [embedder.vector_layer(None)])[0])
            labels += [(language, tokenizer.decode(ids)) for ids in side]
        values[f"eval/retrieval/{'-'.join(languages)}"] = accuracy(*vectors[-2:])
    values["eval/retrieval"] = fmean(values.values())

    languages, rows = next(iter(pairs.items()))
    shown = min(rows, key=lambda row: sum(abs(len(ids) - LEGIBLE) for ids in row))
    sides = list(zip(shown, languages, strict=True))
    states = [embedder.token_states([ids], language, [layer])[0][0] for ids, language in sides]
    legend = "\n".join(
        f"{axis} ({language}): {' '.join(tokenizer.pieces[token] for token in ids)}"
        for axis, (ids, language) in zip(("rows", "columns"), sides, strict=True)
    )
    return values, Pictures(cosines(*states), legend, np.concatenate(vectors), labels)

"""Searches with an ONNX export, using `onnxruntime` and `tokenizers` alone.

python examples/serve_onnx.py EXPORT DOCUMENTS.txt "a query"
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

QUERY_PROMPT = DOCUMENT_PROMPT = ""  # as the export's card gives them, if its model has any

folder, file, query = sys.argv[1:]
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
session = onnxruntime.InferenceSession(f"{folder}/onnx/model.onnx")


def embed(texts, prompt=DOCUMENT_PROMPT):
    batch = tokenizer.encode_batch([prompt + text for text in texts])
    inputs = {
        "input_ids": np.array([each.ids for each in batch]),
        "attention_mask": np.array([each.attention_mask for each in batch]),
    }
    (vectors,) = session.run(["sentence_embedding"], inputs)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


documents = list(filter(str.strip, Path(file).read_text(encoding="utf-8").splitlines()))
index = np.concatenate([embed(documents[at : at + 32]) for at in range(0, len(documents), 32)])
scores = index @ embed([query], QUERY_PROMPT)[0]
for best in np.argsort(-scores)[:3]:
    print(f"{scores[best]:.3f}\t{documents[best]}")

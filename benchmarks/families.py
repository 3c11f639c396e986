"""Compares published encoders, as we run them, with their own libraries.

python -m benchmarks.families FOLDER MODEL [MODEL …]    # every file in FOLDER is lines of text
"""

import argparse
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

import unicoder
from unicoder.trainer.formats.text import lines as lines_of
from unicoder.trainer.tasks.classify import windows
from unicoder.trainer.tasks.task import Encoding

LONG = 1200  # tokens, where the model has as many positions


@torch.no_grad()
def compare(name: str, lines: list[str]) -> dict[str, object]:
    ours, tokenizer = unicoder.load(name, "cpu"), AutoTokenizer.from_pretrained(name)
    expected = tokenizer(lines, add_special_tokens=False)["input_ids"]
    wrong = sum(a != b for a, b in zip(ours.tokenizer.encode(lines), expected, strict=True))
    theirs, config = AutoModel.from_pretrained(name), ours.model.config
    sample, length, worst = lines[:: len(lines) // 100], min(LONG, config.positions), 0.0
    for texts in (sample[:1], sample[40:42], [" ".join(sample)]):
        inputs = tokenizer(*texts, truncation=True, max_length=length, return_tensors="pt")
        (example,) = windows(texts, Encoding.of(ours, None, length), truncate=True)
        ((_, _, (states,)),) = ours.states([example], [config.layers])
        worst = max(worst, float((states - theirs(**inputs).last_hidden_state[0]).abs().max()))
    found = {"lines with other ids": wrong, "tokens": example.length, "states": f"{worst:.0e}"}
    if config.sentences:
        vectors = SentenceTransformer(name, device="cpu").encode(sample[::5])
        found["vectors"] = f"{abs(ours.embed(sample[::5]) - vectors).max():.0e}"
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+")
    options = parser.parse_args()
    lines = [line for path in sorted(options.folder.iterdir()) for line in lines_of(path)]
    print(f"{len(lines):,} lines")
    for name in options.models:
        print(name, compare(name, lines), flush=True)


if __name__ == "__main__":
    main()

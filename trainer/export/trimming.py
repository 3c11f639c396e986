"""Cuts a finished model's vocabulary down to what some text needs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch

from unicoder.trainer.base.console import say
from unicoder.trainer.formats.text import collapse_spaces
from unicoder.trainer.formats.words import WORD
from unicoder.trainer.inference.embedder import Embedder, lowered
from unicoder.trainer.model_files.saved_model import for_inference
from unicoder.trainer.tokenizer.trimming import trimmed


def with_trimmed_vocabulary(ours: Embedder, lines: Iterable[str]) -> Embedder:
    """Returns a model that gives the same outputs for these lines, and has fewer token rows."""
    config, weights = ours.model.config, dict(ours.model.state_dict())
    tokenizer = trimmed(ours.tokenizer, _as_read(ours, lines))
    old_ids = {piece: token for token, piece in enumerate(ours.tokenizer.pieces)}
    kept = [old_ids[piece] for piece in tokenizer.pieces]
    for name in ("embeddings.tokens.weight", "output_bias"):
        weights[name] = weights[name][kept]
    new_pieces = sum(token >= len(ours.tokenizer) - config.new_pieces for token in kept)
    config = replace(config, vocab_size=len(kept), new_pieces=new_pieces)
    say(f"trimmed the vocabulary from {len(ours.tokenizer):,} pieces to {len(kept):,}")
    return Embedder(for_inference(config, weights, "cpu", torch.float32), tokenizer)


def _as_read(ours: Embedder, lines: Iterable[str]) -> Iterator[str]:
    """Yields the text in each form in which this model tokenises it."""
    own, marks_words = ours.model.config.sentences, ours.model.config.task_head == "tagger"
    prompts = [text for _, text in own.prompts] if own else []
    for line in map(collapse_spaces, lines):
        forms = [line, *(prompt + line for prompt in prompts)]
        yield from map(lowered, forms) if own and own.lower_case else forms
        if marks_words:
            yield " ".join(WORD.findall(line))

"""Computes sentence vectors with a stored model."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.batch import Packing
from unicoder.model.config import ModelConfig, SentenceConfig
from unicoder.model.heads.pooling import mean_pool
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.formats.text import collapse_spaces
from unicoder.trainer.inference.batching import Inference, States, in_windows, language_row
from unicoder.trainer.tokenizer import Tokenizer

Ids = Sequence[int]
POOLED = -1  # in place of a layer: the output of a `sentence-transformers` model's own pooling


def checked_layer(config: ModelConfig, layer: int | None) -> int:
    if layer is not None and not 0 <= layer <= config.layers:
        raise UserError(f"--layer {layer}: this model has 0 (the embeddings) to {config.layers}")
    return config.sentence_layer if layer is None else layer


def lowered(text: str) -> str:
    """Lowers a text letter by letter, as `tokenizers` has no final sigma."""
    return text.replace("Σ", "σ").lower()


def prompt_text(own: SentenceConfig | None, prompt: str | None) -> str:
    """Returns what goes before each text. A single word is a name, and anything else is literal."""
    prompts = dict(own.prompts) if own else {}
    if prompt is None:
        return prompts.get(own.default_prompt or "", "") if own else ""
    if prompt not in prompts and re.fullmatch(r"[\w-]+", prompt):
        known = f"its prompts are {', '.join(prompts)}" if prompts else "it has no prompts"
        raise UserError(f"the prompt {prompt}: {known}; give the text itself, as '{prompt}: '")
    return prompts.get(prompt, prompt)


def prompted_ids(
    tokenizer: Tokenizer,
    texts: Sequence[str],
    lang: str | None,
    own: SentenceConfig | None,
    prompt: str | None,
) -> list[list[int]]:
    opening = prompt_text(own, prompt)
    texts = [opening + collapse_spaces(text) for text in texts]
    return tokenizer.encode(list(map(lowered, texts)) if own and own.lower_case else texts, lang)


def max_tokens(config: ModelConfig, layer: int) -> int:
    """Returns the most tokens of a text that are read at once."""
    own = config.sentences if layer == POOLED else None
    return (own.length if own else config.positions) - 2  # for <s> and </s>


def unit_rows(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    scaled: NDArray[np.float32] = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return scaled


class Embedder(Inference):
    """Gives a vector for each sentence, or for each token."""

    def embed(
        self,
        sentences: Sequence[str],
        lang: str | None = None,
        layer: int | None = None,
        *,
        prompt: str | None = None,
    ) -> NDArray[np.float32]:
        """Returns a vector for each sentence, [sentences, width].

        It is the mean over `<s> sentence </s>` of the output of block `layer`. 0 is the embeddings;
        the default is the model's sentence layer. A long text is read in windows, and counts whole.

        With no `layer`, a `sentence-transformers` model gives its own vectors, and cuts a long text
        as its library does. `prompt` names one of its prompts, or is the text to put first.
        """
        if isinstance(sentences, str):
            raise TypeError("embed takes a list of sentences, not one string")
        layer = self.vector_layer(layer)
        ids = self.encode(sentences, lang, layer, prompt)
        vectors: NDArray[np.float32] = self.embed_ids(ids, lang, [layer])[0]
        return vectors

    def encode(
        self, sentences: Sequence[str], lang: str | None, layer: int, prompt: str | None = None
    ) -> list[list[int]]:
        """Returns the sentences' ids. For its own vectors, a model may add a prompt to each."""
        own = self.model.config.sentences if layer == POOLED else None
        return prompted_ids(self.tokenizer, sentences, lang, own, prompt)

    def max_tokens(self, layer: int) -> int:
        return max_tokens(self.model.config, layer)

    def embed_ids(
        self, sentences: Sequence[Ids], lang: str | None, layers: Sequence[int]
    ) -> NDArray[np.float32]:
        """Returns the vectors of tokenised sentences at each layer, [layers, sentences, width].

        `POOLED`, by itself, stands for those of a `sentence-transformers` model.
        """
        config = self.model.config
        pool: Callable[[Tensor, Packing, int], Tensor] = mean_pool
        vectors = np.zeros((len(layers), len(sentences), self.width(layers[0])), np.float32)
        firsts_only, limit = False, self.max_tokens(layers[0])
        if layers[0] == POOLED and config.sentences:
            firsts_only = config.sentences.pooling == "cls"
            sentences = [ids[:limit] for ids in sentences]
            layers, pool = [config.sentence_layer], self._pool_own
        windows = [in_windows(ids, limit) for ids in sentences]
        counts = np.array(list(map(len, windows)), int)
        owners = np.arange(len(windows)).repeat(counts)  # the sentence of each window
        for rows, packing, states in self._batches(chain(*windows), lang, layers, firsts_only):
            pooled = torch.stack([pool(layer, packing, len(rows)) for layer in states])
            torch.from_numpy(vectors).index_add_(1, torch.from_numpy(owners[rows]), pooled.cpu())
        vectors /= counts[:, None]
        return vectors

    @torch.no_grad()
    def _pool_own(self, states: Tensor, packing: Packing, count: int) -> Tensor:
        vectors: Tensor = self.model.get_submodule("sentence")(states, packing, count)
        return vectors

    def token_states(
        self, sentences: Sequence[Ids], lang: str | None, layers: Sequence[int]
    ) -> list[NDArray[np.float32]]:
        """Returns each sentence's states, [layers, tokens, hidden], without the special tokens."""
        windows = [in_windows(ids, self.max_tokens(0)) for ids in sentences]
        found: dict[int, NDArray[np.float32]] = {}
        for rows, packing, states in self._batches(chain(*windows), lang, layers):
            parts = torch.stack(states).float().cpu().split(packing.lengths, dim=1)
            found |= {row: part[:, 1:-1].numpy() for row, part in zip(rows, parts, strict=True)}
        in_order = (found[row] for row in range(len(found)))
        return [np.concatenate(list(islice(in_order, len(each))), 1) for each in windows]

    def _batches(
        self,
        texts: Iterable[NDArray[np.int32]],
        lang: str | None,
        layers: Sequence[int],
        firsts_only: bool = False,
    ) -> Iterator[States]:
        specials, language = self.tokenizer.specials, language_row(self.model.config, lang)
        examples = [
            Example((segment(language, specials.start, text, specials.end),)) for text in texts
        ]
        return self.states(examples, layers, firsts_only)

    def layer(self, layer: int | None) -> int:
        """Checks that the model has `layer`, and returns it. None means the sentence layer."""
        return checked_layer(self.model.config, layer)

    def word_layer(self, layer: int | None) -> int:
        return self.layer(self.model.config.word_layer if layer is None else layer)

    def vector_layer(self, layer: int | None) -> int:
        """As `layer`, but None means `POOLED` for a model that has vectors of its own."""
        return POOLED if layer is None and self.model.config.sentences else self.layer(layer)

    def width(self, layer: int) -> int:
        """Returns the length of a sentence's vector at that layer, which may be `POOLED`."""
        return self.model.config.vector_width if layer == POOLED else self.model.config.hidden

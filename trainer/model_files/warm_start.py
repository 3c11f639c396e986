"""Decides the shape of a run's model, and the weights that it takes from `--init-from`."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.embeddings import TOKENS
from unicoder.model.families.family import LANGUAGES
from unicoder.model.unicoder import TASK_WEIGHTS, Unicoder
from unicoder.trainer.base.languages import matching
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.example import STREAM_LENGTH
from unicoder.trainer.model_files.model_folder import CHECKPOINTS, read_config
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run import flag
from unicoder.trainer.tokenizer import Tokenizer

BAG_OF_WORDS = "gist.table"  # that head's row for each language
NOISE = 0.5  # times the standard deviation of the token table


def source_config(init_from: str, run: Path) -> ModelConfig:
    """Returns the config in the run's checkpoint, or else its source's."""
    for folder in sorted(run.glob(CHECKPOINTS), reverse=True):
        with suppress(UserError, OSError):  # damage is reported when the run resumes
            return read_config(folder)
    return SavedModel(init_from).config


def defaults_from(init_from: str, run: Path) -> dict[str, Any]:
    """Returns the defaults that replace a preset's."""
    config = source_config(init_from, run)
    shape = "architecture", "layers", "hidden", "heads", "language_embeddings"
    return {name: getattr(config, name) for name in shape}


def new_config(
    settings: PretrainSettings, dataset: Dataset, source: SavedModel | None
) -> ModelConfig:
    if (settings.sentence_layer or 0) > settings.layers:
        raise UserError(
            f"--sentence-layer {settings.sentence_layer}: the last is {settings.layers}"
        )
    manifest = dataset.manifest
    shape = settings.architecture, settings.layers, settings.hidden, settings.heads
    config = ModelConfig(
        manifest.vocab_size,
        manifest.languages,
        *shape,
        settings.language_embeddings,
        positions=max(settings.sequence_length, ModelConfig.positions),
        dropout=settings.dropout,
        sentence_layer=settings.sentence_layer or 0,
        gist=settings.gist and (not source or source.config.gist),
    )
    if config.switches.roberta_input and dataset.tokenizer.specials.pad != 1:
        raise UserError(
            f"{config.architecture} counts positions from a padding token of id 1, which the "
            f"tokenizer of {settings.data} lacks; choose another --architecture"
        )
    if not source:
        # With heads that look at their neighbours, the first state knows little of the text.
        local = settings.neighbour_start and config.switches.rotary
        return replace(config, attention_bias=local, mean_pooling=local)
    _check_fit(settings, source, dataset)
    old = source.config
    added = [tag for tag in manifest.languages if not matching(tag, old.languages)]
    return replace(
        config,
        languages=(*old.languages, *added),
        positions=max(old.positions, settings.sequence_length),
        feed_forward=old.feed_forward,
        eps=old.eps,
        rotary_bases=old.rotary_bases,
        window=old.window,
        global_every=old.global_every,
        attention_bias=old.attention_bias,
        mean_pooling=old.mean_pooling,
        sentences=old.sentences,
        links_at=old.links_at if old.sentences else 0,
        new_pieces=len(set(dataset.tokenizer.pieces).difference(source.tokenizer.pieces)),
        sentence_layer=settings.sentence_layer or min(old.sentence_layer, settings.layers),
    )


def resumed_config(settings: PretrainSettings, dataset: Dataset, saved: ModelConfig) -> ModelConfig:
    if unknown := [tag for tag in dataset.manifest.languages if not matching(tag, saved.languages)]:
        raise UserError(
            f"{settings.data} has languages that the model in {settings.out} lacks: "
            f"{', '.join(unknown)}; start a new run from it, with --init-from {settings.out}"
        )
    return replace(saved, dropout=settings.dropout)


def _check_fit(settings: PretrainSettings, source: SavedModel, dataset: Dataset) -> None:
    old = source.config
    fitting = dataset.tokenizer.vocabulary, dataset.manifest.edited_from
    if source.tokenizer.vocabulary not in fitting:
        raise UserError(
            f"{settings.data} was prepared with another tokenizer than that of {source.name}; "
            f"prepare it again with --tokenizer {source.name}"
        )
    for name in ("architecture", "hidden", "heads"):
        if getattr(settings, name) != getattr(old, name):
            raise UserError(f"{flag(name)} must be {getattr(old, name)}, as in {source.name}")
    if settings.layers > old.layers:
        raise UserError(f"--layers {settings.layers}: {source.name} has only {old.layers}")
    if old.language_embeddings and not settings.language_embeddings:
        raise UserError(f"{source.name} was trained with language embeddings, and needs them")
    if old.positions < settings.longest and not old.switches.rotary:
        raise UserError(
            f"{source.name} has {old.positions} positions; training needs {settings.longest}"
            + ("; lower --sequence-length" if settings.longest > STREAM_LENGTH else "")
        )


def first_weights(
    model: Unicoder, seed: int, source: SavedModel | None, tokenizer: Tokenizer
) -> Iterable[tuple[str, Tensor]]:
    if not source:
        return model.initial_weights(seed)
    head = model.initial_weights(seed, only=TASK_WEIGHTS)
    return [*inherited(source, model.config, tokenizer).items(), *head]


def inherited(source: SavedModel, config: ModelConfig, tokenizer: Tokenizer) -> dict[str, Tensor]:
    """Returns the weights of `source`, fitted to the new model's blocks, languages and pieces."""
    weights = {
        name: tensor
        for name, tensor in source.weights().items()
        if not name.startswith("encoder.blocks.") or int(name.split(".")[2]) < config.layers
        if not name.startswith(TASK_WEIGHTS)
    }
    if config.language_embeddings:
        weights[LANGUAGES] = _by_language(weights.get(LANGUAGES), source.config, config)
    queries = weights.pop(BAG_OF_WORDS, None)
    if config.gist:
        weights[BAG_OF_WORDS] = _by_language(queries, source.config, config)
    for name in (TOKENS, "output_bias"):
        if source.tokenizer.vocabulary != tokenizer.vocabulary:
            weights[name] = _by_piece(weights[name], source.tokenizer, tokenizer)
        weights[name] = weights[name][: config.vocab_size]  # the table may have spare rows
    return weights


def _by_language(table: Tensor | None, old: ModelConfig, new: ModelConfig) -> Tensor:
    """Maps a table's rows to the new languages. A new one gets the mean; with no table, zeros."""
    if table is None:
        return torch.zeros(len(new.languages), new.hidden)
    rows = dict(zip(old.languages, table, strict=False))
    return torch.stack([rows.get(name, table.mean(0)) for name in new.languages])


def _by_piece(table: Tensor, old: Tokenizer, new: Tokenizer) -> Tensor:
    """Maps a table's rows to the new vocabulary. A new piece gets the mean of its old parts.

    Where that would not tell it from another, as in a script that was unknown, noise is added.
    """
    ids, unknown = {piece: token for token, piece in enumerate(old.pieces)}, old.specials.unknown
    rows, taken = table[[ids.get(piece, 0) for piece in new.pieces]], set[tuple[int, ...]]()
    generator = torch.Generator().manual_seed(0)
    spread = table.std(0) if table.dim() > 1 else torch.zeros(())  # a bias gets no noise
    for token, piece in enumerate(new.pieces):
        if piece not in ids:
            parts = sorted(part for part in old.encode_piece(piece) if old.pieces[part] != "▁") or [
                unknown
            ]
            rows[token] = table[parts].mean(0)
            if unknown in parts or len(set(parts)) == 1 or tuple(parts) in taken:
                rows[token] += NOISE * spread * torch.randn(spread.shape, generator=generator)
            taken.add(tuple(parts))
    return rows

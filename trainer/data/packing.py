"""Packs examples of any objective end to end in one `Batch`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from unicoder.model.batch import Batch, Packing, Recovery, Targets
from unicoder.trainer.data.example import Example

Movable = TypeVar("Movable")
# Adds a head's own inputs to a batch. It is given the examples in the order of their packing.
Collator = Callable[[Batch, Sequence[Example]], Batch]


def pack(examples: Iterable[Example], collators: Iterable[Collator] = ()) -> Batch:
    """Lays the examples end to end in one batch, with no padding.

    Those in sets come first, then the other `separate` ones, and word recovery's come last.
    Within each of these parts, the examples keep their order.
    """
    ordered = sorted(
        examples, key=lambda e: (e.set_number is None, not e.separate, e.recover_from is not None)
    )
    batch = _laid_out(ordered)
    for collate in collators:
        batch = collate(batch, ordered)
    return batch


def _sequences(example: Example) -> list[Example]:
    if example.separate:
        return [Example((side,), first_group=example.first_group) for side in example.segments]
    return [example]


def _laid_out(ordered: Sequence[Example]) -> Batch:
    examples = [sequence for example in ordered for sequence in _sequences(example)]
    groups = np.array([example.first_group for example in examples])
    contexts = [example.recover_from for example in examples if example.recover_from]
    segments = [segment for example in examples for segment in example.segments] + contexts
    sizes = np.array([len(segment.tokens) for segment in segments])
    starts = sizes.cumsum() - sizes
    languages = np.repeat([segment.language for segment in segments], sizes)
    packing = packing_of([example.length for example in examples])
    bounds = packing.bounds.numpy()

    positions, lengths = np.arange(sizes.sum()) - starts.repeat(sizes), np.diff(bounds)
    running_on = np.flatnonzero(np.repeat([not example.restarts for example in examples], lengths))
    positions[running_on] = running_on - bounds[:-1].repeat(lengths)[running_on]

    targets = [len(example.target_places) for example in examples]
    rows = np.concatenate([e.target_places for e in examples]) + bounds[:-1].repeat(targets)
    pairs = np.flatnonzero([example.label is not None for example in examples])

    first_x, first_y = len(segments) - 2 * len(contexts), len(segments) - len(contexts)
    queries, query_mask = padded_rows(starts[first_x:first_y], sizes[first_x:first_y])
    keys, key_mask = padded_rows(starts[first_y:], sizes[first_y:])
    values = [example.values for example in examples if example.values is not None]
    opens = np.array([not example.continues for example in examples])
    sentences = [e.first_group + s.language for e in ordered if e.separate for s in e.segments]
    return Batch(
        owners=None if opens.all() else int64s(opens.cumsum() - 1),
        types=_types(examples, sizes.sum()),
        values=torch.tensor(values, dtype=torch.float32) if values else None,
        tokens=int64s(np.concatenate([segment.tokens for segment in segments])),
        positions=int64s(positions),
        languages=int64s(languages),
        packing=packing,
        sentence_groups=int64s(sentences),
        recovery=Recovery(
            int64s(queries),
            int64s(keys),
            torch.from_numpy(key_mask),
            int64s(np.flatnonzero(query_mask)),
        ),
        words=Targets(
            int64s(rows),
            int64s(np.concatenate([example.target_tokens for example in examples])),
            int64s(groups.repeat(targets) + languages[rows]),
        ),
        pairs=Targets(
            int64s(bounds[pairs]),
            int64s([examples[pair].label or 0 for pair in pairs]),
            int64s(groups[pairs] + languages[bounds[pairs + 1] - 1]),  # the second's language
        ),
    )


def packing_of(lengths: ArrayLike) -> Packing:
    sizes = np.asarray(lengths)
    return Packing(tuple(sizes.tolist()), int64s(np.pad(sizes.cumsum(), (1, 0))).int())


def _types(examples: Sequence[Example], tokens: int) -> Tensor | None:
    if not any(example.second for example in examples):
        return None
    types = np.concatenate([np.arange(e.length) >= (e.second or e.length) for e in examples])
    return int64s(np.pad(types, (0, tokens - len(types))))


def int64s(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.asarray(values, np.int64))


def padded_rows(starts: NDArray[Any], sizes: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool]]:
    """Returns each segment's rows, padded with 0 to the longest, and a mask of the real ones."""
    steps = np.arange(sizes.max(initial=1))
    mask = steps < sizes[:, None]
    return (starts[:, None] + steps) * mask, mask


def to_device(value: Movable, device: torch.device) -> Movable:
    """Copies a tensor, or a dataclass or a dict of them, to `device`.

    The copy goes through pinned memory, so that the host does not wait for it.
    """
    moved: Any = value
    if device.type == "cpu":
        return value
    if isinstance(value, Tensor):
        pinned = torch.empty_like(value, pin_memory=True)
        pinned.numpy()[...] = value.numpy()  # torch would wake its threads, while the GPU idles
        moved = pinned.to(device, non_blocking=True)
    elif isinstance(value, dict):
        moved = {key: to_device(each, device) for key, each in value.items()}
    elif is_dataclass(value) and not isinstance(value, type):
        moved = replace(value, **to_device(vars(value), device))
    result: Movable = moved
    return result

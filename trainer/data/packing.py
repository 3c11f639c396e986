"""Packs examples of any objective end to end in one `Batch`."""

from collections.abc import Sequence
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from unicoder.model.batch import Batch, Contrast, Divided, Packing, Recovery, Sides, Targets, Taught
from unicoder.trainer.data.example import Example, Segment, text_hash

Movable = TypeVar("Movable")


def pack(
    examples: Sequence[Example],
    first_groups: Sequence[int] | None = None,
    contrasted: Sequence[Sequence[Example]] = (),
    contrast_group: int = 0,
    divided: bool = False,
    gist: bool = False,
) -> Batch:
    """Lays the examples end to end in one batch, with no padding.

    A target's group is its example's entry in `first_groups`, plus the target's language.

    `contrasted` holds sets of pairs, or parts of sets if they are `divided`. Their sentences come
    first, each a sequence of its own, and then likewise those that have a teacher's vector. Word
    recovery comes last; the other examples keep their order. `gist` adds what that head reads.
    """
    rivals = [side for pairs in contrasted for pair in pairs for side in pair.segments]
    given = list(zip(examples, first_groups or [0] * len(examples), strict=True))
    taught = [(s, g, e.vector) for e, g in given if e.vector is not None for s in e.segments]
    entries = [
        *((Example((side,)), contrast_group) for side in rivals),
        *((Example((side,)), group) for side, group, _ in taught),
        *((example, group) for example, group in given if example.vector is None),
    ]
    examples, first_groups = zip(*entries, strict=True)
    order = sorted(range(len(examples)), key=lambda i: examples[i].recover_from is not None)
    examples = [examples[i] for i in order]
    groups = np.array(first_groups)[order]

    contexts = [example.recover_from for example in examples if example.recover_from]
    segments = [segment for example in examples for segment in example.segments] + contexts
    sizes = np.array([len(segment.tokens) for segment in segments])
    starts = sizes.cumsum() - sizes
    languages = np.repeat([segment.language for segment in segments], sizes)
    packing = _packing([example.length for example in examples])
    bounds = packing.bounds.numpy()

    positions, lengths = np.arange(sizes.sum()) - starts.repeat(sizes), np.diff(bounds)
    running_on = np.flatnonzero(np.repeat([not example.restarts for example in examples], lengths))
    positions[running_on] = running_on - bounds[:-1].repeat(lengths)[running_on]

    targets = [len(example.target_places) for example in examples]
    rows = np.concatenate([e.target_places for e in examples]) + bounds[:-1].repeat(targets)
    pairs = np.flatnonzero([example.label is not None for example in examples])

    first_x, first_y = len(segments) - 2 * len(contexts), len(segments) - len(contexts)
    queries, query_mask = _padded(starts[first_x:first_y], sizes[first_x:first_y])
    keys, key_mask = _padded(starts[first_y:], sizes[first_y:])
    teachers = [pair.vector for pairs in contrasted for pair in pairs if pair.vector is not None]
    values = [example.values for example in examples if example.values is not None]
    translations, judged, apart = _sides(examples, sizes, groups) if gist else (None, None, None)
    opens = np.array([not example.continues for example in examples])
    return Batch(
        owners=None if opens.all() else _ids(opens.cumsum() - 1),
        translations=translations,
        judged=judged,
        apart=apart,
        types=_types(examples, sizes.sum()),
        values=torch.tensor(values, dtype=torch.float32) if values else None,
        tokens=_ids(np.concatenate([segment.tokens for segment in segments])),
        positions=_ids(positions),
        languages=_ids(languages),
        packing=packing,
        contrast=_contrast(() if divided else contrasted, contrast_group),
        divided=_divided(rivals, contrast_group) if divided else None,
        taught=_taught(taught, len(rivals)) if taught else None,
        teachers=torch.from_numpy(np.stack(teachers)) if teachers else None,
        recovery=Recovery(
            _ids(queries), _ids(keys), torch.from_numpy(key_mask), _ids(np.flatnonzero(query_mask))
        ),
        words=Targets(
            _ids(rows),
            _ids(np.concatenate([example.target_tokens for example in examples])),
            _ids(groups.repeat(targets) + languages[rows]),
        ),
        pairs=Targets(
            _ids(bounds[pairs]),
            _ids([examples[pair].label or 0 for pair in pairs]),
            _ids(groups[pairs] + languages[bounds[pairs + 1] - 1]),  # the second's language
        ),
    )


def _sides(
    examples: Sequence[Example], sizes: NDArray[Any], groups: NDArray[Any]
) -> tuple[Sides, Sides, Packing]:
    """Returns a batch's `translations`, `judged` and `apart`, from its segments' `sizes`."""
    starts = np.pad(sizes.cumsum(), (1, 0))
    firsts = np.cumsum([0, *(len(example.segments) for example in examples)])  # among the segments
    recovers = np.array([example.recover_from is not None for example in examples])
    seconds = np.where(recovers, firsts[-1] + recovers.cumsum() - 1, firsts[:-1] + 1)

    def sides(chosen: NDArray[Any], targets: ArrayLike) -> Sides:
        own = np.stack([firsts[chosen], seconds[chosen]], axis=1).flatten()
        rows, real = _padded(starts[own], sizes[own])
        return Sides(_ids(rows[real]), _packing(sizes[own]), _ids(groups[chosen]), _ids(targets))

    translated = np.flatnonzero(recovers | [example.translated for example in examples])
    judged = np.flatnonzero([example.judged for example in examples])
    return (
        sides(translated, [len(examples[at].target_places) for at in translated.tolist()]),
        sides(judged, np.ones_like(judged)),
        _packing(np.diff(starts[np.union1d(firsts, seconds[judged])])),
    )


def _packing(lengths: ArrayLike) -> Packing:
    sizes = np.asarray(lengths)
    return Packing(tuple(sizes.tolist()), _ids(np.pad(sizes.cumsum(), (1, 0))).int())


def _types(examples: Sequence[Example], tokens: int) -> Tensor | None:
    if not any(example.second for example in examples):
        return None
    types = np.concatenate([np.arange(e.length) >= (e.second or e.length) for e in examples])
    return _ids(np.pad(types, (0, tokens - len(types))))


def _contrast(sets: Sequence[Sequence[Example]], first_group: int) -> Contrast:
    sides = [side for pairs in sets for pair in pairs for side in pair.segments]
    shape = len(sets), len(sets[0]) if sets else 1, 2
    numbers: dict[bytes, int] = {}
    texts = _ids([numbers.setdefault(s.tokens.tobytes(), len(numbers)) for s in sides]).view(shape)
    return Contrast(
        groups=_ids([first_group + side.language for side in sides]).view(shape),
        rivals=(texts[:, :, None] != texts[:, None]).all(3),
    )


def _divided(sides: Sequence[Segment], first_group: int) -> Divided:
    return Divided(
        groups=_ids([first_group + side.language for side in sides]).view(-1, 2),
        texts=_ids([text_hash(side.tokens) for side in sides]).view(-1, 2),
    )


def _taught(entries: Sequence[tuple[Segment, int, NDArray[np.float32]]], first: int) -> Taught:
    groups = _ids([first_group + side.language for side, first_group, _ in entries])
    return Taught(first, groups, torch.from_numpy(np.stack([vector for *_, vector in entries])))


def _ids(values: ArrayLike) -> Tensor:
    return torch.from_numpy(np.asarray(values, np.int64))


def _padded(starts: NDArray[Any], sizes: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool]]:
    """Returns each segment's rows, padded with 0 to the longest, and a mask of the real ones."""
    steps = np.arange(sizes.max(initial=1))
    mask = steps < sizes[:, None]
    return (starts[:, None] + steps) * mask, mask


def to_device(value: Movable, device: torch.device) -> Movable:
    """Copies a tensor, or a dataclass of them, to `device`.

    The copy goes through pinned memory, so that the host does not wait for it.
    """
    moved: Any = value
    if device.type == "cpu":
        return value
    if isinstance(value, Tensor):
        pinned = torch.empty_like(value, pin_memory=True)
        pinned.numpy()[...] = value.numpy()  # torch would wake its threads, while the GPU idles
        moved = pinned.to(device, non_blocking=True)
    elif is_dataclass(value) and not isinstance(value, type):
        moved = replace(value, **{k: to_device(v, device) for k, v in vars(value).items()})
    result: Movable = moved
    return result

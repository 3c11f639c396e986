"""A teacher's vectors of the sentences that a run draws, computed once and kept in the run.

They are stored in RUN/teacher/, in chunks. A chunk covers a stretch of one group's stream, and is
named by a hash of all that it depends on. In any epoch, a vector is found by its sentence's hash.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from unicoder.errors import StoppedError, UserError
from unicoder.trainer.base.console import progress
from unicoder.trainer.base.files import atomic_output, check_format
from unicoder.trainer.base.languages import matching
from unicoder.trainer.base.work_queue import digest
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.example import Example, Segment, text_hash
from unicoder.trainer.data.manifest import Group, Manifest
from unicoder.trainer.data.plan import ExampleStreams
from unicoder.trainer.inference.batching import language_row
from unicoder.trainer.inference.embedder import Embedder, prompt_text
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.pretrain.hold import is_own_teacher
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.hardware import DTYPES, native_precisions
from unicoder.trainer.runtime.run_folder import TEACHER, outputs_of
from unicoder.trainer.runtime.stopping import Clock, Stop
from unicoder.trainer.settings.pretrain import PretrainSettings

FORMAT = 1
CHUNK_SIZES = 64, 1 << 14  # the fewest and the most pairs


class Chunk(NamedTuple):
    path: Path
    examples: ExampleStreams
    objective: int
    group: int
    places: range


def languages_read(manifest: Manifest, preferred: str | None) -> dict[str, str]:
    """Says, for each pair of languages, which of the two the teacher reads.

    That is the `preferred` one, or else the one that has more pairs in the whole corpus.
    """
    pairs = Counter[str]()
    for group in manifest.pair_groups():
        pairs.update(dict.fromkeys(group.languages, group.sentences))
    first_choice = preferred and matching(preferred, list(pairs))
    if preferred and not first_choice:
        raise UserError(f"--teacher-lang {preferred}: the pairs are in {', '.join(sorted(pairs))}")
    return {
        group.name: max(group.languages, key=lambda each: (each == first_choice, pairs[each]))
        for group in manifest.groups
        if group.kind == "parallel"
    }


def _better_covered(group: Group) -> str:
    """Returns the language of a pair that the tokenizer's vocabulary covers better."""
    return group.languages[min(0, 1, key=lambda side: group.sides[side].cost)]


def projected(vectors: NDArray[np.float32], width: int) -> NDArray[np.float32]:
    """Gives vectors another width, by a fixed random rotation, and a length of 1.

    Widening keeps every cosine, and narrowing keeps it to about 1 / √width.
    """
    if (theirs := vectors.shape[1]) != width:
        axes = _axes(max(theirs, width), min(theirs, width))
        vectors = (vectors @ (axes if theirs > width else axes.T)).astype(np.float32)
    return torch.nn.functional.normalize(torch.from_numpy(vectors), dim=1).numpy()


@cache
def _axes(wider: int, narrower: int) -> NDArray[np.floating[Any]]:
    return np.linalg.qr(np.random.default_rng(0).standard_normal((wider, narrower)))[0]


class Teacher:
    """Adds a teacher's vector, of the student's `width`, to each example of a taught objective.

    It reads a group's `known` language, if that is given and `--teacher-lang` is not.
    """

    def __init__(
        self, settings: PretrainSettings, dataset: Dataset, width: int, known: Mapping[str, str]
    ) -> None:
        self._name, self._folder = str(settings.teacher), settings.out / TEACHER
        self._tokenizer, self._width = dataset.tokenizer, width
        self.reads = languages_read(dataset.manifest, settings.teacher_lang)
        self._is_source, self._precision = is_own_teacher(settings), settings.precision
        if not settings.teacher_lang:
            if self._is_source:
                groups = (g for g in dataset.manifest.groups if g.kind == "parallel" and g.sides)
                self.reads |= {g.name: _better_covered(g) for g in groups}
            self.reads.update(known)
        self._prompt = settings.teacher_prompt
        self._chunks: list[Chunk] = []
        self._index: NDArray[np.int64] | None = None  # sorted hashes; their chunks; their rows

    @cached_property
    def model(self) -> SavedModel:
        return SavedModel(self._name)

    def check(self) -> None:
        """Opens the teacher, which must know its languages, and looks for files in the way."""
        outputs_of(self._folder.parent).check(TEACHER)
        prompt_text(self.model.config.sentences, self._prompt)
        for language in sorted(set(self.reads.values())):
            try:
                language_row(self.model.config, language)
            except UserError as error:
                model = self.model.name
                raise UserError(f"--teacher {model}: {error}; see --teacher-lang") from None

    def teach(
        self, examples: ExampleStreams, objective: int, counts: Sequence[int], seed: object
    ) -> None:
        """Adds vectors to an objective's examples, of which each group will draw `counts`.

        Where those outnumber a group's pairs, each pair is embedded once.
        """
        one_side = examples.table[objective].teacher == "side"
        examples.additions[examples.objectives[objective]] = partial(self._with_vector, one_side)
        for number, group in enumerate(examples.groups[objective]):
            count, total = counts[number], len(examples.streams[objective][number])
            drawn = examples if count < total else examples.unfiltered()
            shards = [shard.tar.sha256 for shard in (*group.train, *group.held_out)]
            order = examples.objectives[objective], drawn.shortest_of, seed
            key: tuple[object, ...] = FORMAT, self._width, self.reads[group.name], shards, order
            key = (*key, self._prompt) if self._prompt else key
            for places in _stretches(count, total):
                path = self._folder / f"{digest(key, places)}.safetensors"
                self._chunks.append(Chunk(path, drawn, objective, number, places))

    @property
    def sentences_left(self) -> int:
        return sum(len(chunk.places) for chunk in self._chunks if not chunk.path.exists())

    def prepare(self, cluster: Cluster, afresh: bool, clock: Clock) -> None:
        """Computes the missing chunks on all ranks. If there are none, it needs no teacher."""
        missing = cluster.by_leader(self._claim_missing)
        if missing or afresh or cluster.by_leader(self._is_renamed):
            cluster.patiently(self._check_stored)
        if missing:
            count = sum(len(self._chunks[at].places) for at in missing)
            cluster.say(f"teacher: {self._name} embeds {count:,} sentences, into {self._folder}")
            own = [self._chunks[at] for at in missing[cluster.rank :: cluster.size]]
            cluster.patiently(lambda: self._compute(own, cluster, clock))
            torch.cuda.empty_cache()
            if stop := Stop(cluster.highest(clock.reason_to_stop())[0]):
                cluster.say(f"stopped {stop.cause}, and kept the vectors; the same command resumes")
                raise KeyboardInterrupt if stop == Stop.CTRL_C else StoppedError
        self._index = cluster.together(self._read_index)

    def _claim_missing(self) -> list[int]:
        missing = [at for at, chunk in enumerate(self._chunks) if not chunk.path.exists()]
        outputs_of(self._folder.parent).add(
            *(f"{TEACHER}/{self._chunks[at].path.name}" for at in missing)
        )
        return missing

    def _stored(self) -> list[Path]:
        return sorted(self._folder.glob("[!.]*.safetensors"))

    def _is_renamed(self) -> bool:
        for path in self._stored()[:1]:
            with _opened(path) as file:
                return bool(file.metadata()["name"] != self._name)
        return False

    def _check_stored(self) -> None:
        identity = digest(self.model.identity)
        for path in self._stored():
            with _opened(path) as file:
                if file.metadata()["teacher"] != identity:
                    raise UserError(
                        f"--teacher {self._name} is not the model that made the vectors in "
                        f"{self._folder}; restore it, or delete that folder"
                    )

    def _compute(self, chunks: Sequence[Chunk], cluster: Cluster, clock: Clock) -> None:
        if not chunks:
            return
        embedder = self._embedder(cluster.device)
        metadata = {
            "format": str(FORMAT),
            "name": self._name,
            "teacher": digest(self.model.identity),
        }
        shown = progress(chunks, len(chunks), "teacher") if cluster.is_leader else chunks
        for path, examples, objective, number, places in shown:
            if clock.reason_to_stop():
                return
            group = examples.groups[objective][number]
            plain = (examples.built(objective, number, place) for place in places)
            sides = (self._side_read(example, group) for example in plain)
            sentences = {text_hash(side.tokens): side.tokens for side in sides}
            texts = [self._tokenizer.decode(tokens[1:-1]) for tokens in sentences.values()]
            vectors = embedder.embed(texts, self.reads[group.name], prompt=self._prompt)
            vectors = projected(vectors, self._width)
            keys = np.array(list(sentences), np.int64) ^ self._salt(group)
            with atomic_output(path) as draft:
                draft.write_bytes(save({"keys": keys, "vectors": vectors.astype("f2")}, metadata))

    def _embedder(self, device: torch.device) -> Embedder:
        if not self._is_source:
            return Embedder(self.model.model(str(device)), self.model.tokenizer)
        # It must read text as the student does, or the student would not start at its vectors.
        dtype = DTYPES[self._precision or native_precisions(device)[0]]
        model = self.model.model(str(device), dtype)
        own = model.config.sentences
        assert own
        plain = replace(own, length=model.config.positions, lower_case=False, default_prompt=None)
        model.config = replace(model.config, sentences=plain)
        return Embedder(model, self.model.tokenizer)

    def _read_index(self) -> NDArray[np.int64]:
        parts = [np.zeros((3, 0), np.int64)]
        for number, chunk in enumerate(self._chunks):
            with _opened(chunk.path) as file:
                keys = file.get_tensor("keys")
            parts.append(np.stack([keys, np.full(len(keys), number), np.arange(len(keys))]))
        index = np.concatenate(parts, axis=1)
        return np.ascontiguousarray(index[:, index[0].argsort(kind="stable")])

    def _side_read(self, example: Example, group: Group) -> Segment:
        return example.segments[group.languages.index(self.reads[group.name])]

    def _salt(self, group: Group) -> int:
        """Keeps apart the same text in two languages, which a teacher may read differently."""
        return int(digest(self.reads[group.name])[:15], 16)

    def _with_vector(self, one_side: bool, example: Example, group: Group) -> Example:
        side = self._side_read(example, group)
        segments = (side,) if one_side else example.segments
        return replace(example, segments=segments, teacher_vector=self._vector(side, group))

    def _vector(self, side: Segment, group: Group) -> NDArray[np.float32]:
        if self._index is None:  # a dry run, which needs only the shape
            return np.ones(self._width, np.float32)
        key = text_hash(side.tokens) ^ self._salt(group)
        place = min(int(self._index[0].searchsorted(key)), self._index.shape[1] - 1)
        found, chunk, row = self._index[:, place].tolist()
        if found != key:
            raise UserError(f"{self._folder} lacks a sentence; delete it, to have it made again")
        with _opened(self._chunks[chunk].path) as file:
            return np.asarray(file.get_slice("vectors")[row : row + 1][0], np.float32)


def _stretches(needed: int, total: int) -> Iterator[range]:
    """Covers the first `needed` of `total` places. A longer run keeps a shorter one's stretches."""
    start = 0
    while start < min(needed, total):
        stop = min(total, start + int(np.clip(start // 8, *CHUNK_SIZES)))
        yield range(start, stop)
        start = stop


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "numpy") as file:
            check_format(int(file.metadata()["format"]), FORMAT, path)
            yield file
    except (SafetensorError, KeyError, TypeError):
        raise UserError(f"{path} is damaged; delete it, to have it made again") from None

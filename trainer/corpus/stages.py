"""The stages of `prepare`. Each is pieces of work in a `WorkQueue`, named by all that decides them.

read each source → hold out and select rows → learn a tokenizer and a DAN → write shards → assemble
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from pathlib import Path

import numpy as np
import safetensors.torch

from unicoder.errors import UserError
from unicoder.model.dan import DAN
from unicoder.trainer.base.console import say
from unicoder.trainer.base.lock import holding
from unicoder.trainer.base.outputs import replacing_folder
from unicoder.trainer.base.work_queue import WorkQueue, digest
from unicoder.trainer.corpus import assembly, learning
from unicoder.trainer.corpus.assembly import SOURCES, Family, Origins, name_of
from unicoder.trainer.corpus.chunks import Chunk, ChunkedSource, chunks_in, write_chunks
from unicoder.trainer.corpus.encoding import BlockMaker
from unicoder.trainer.corpus.learning import Part
from unicoder.trainer.corpus.options import Options
from unicoder.trainer.corpus.selection import SEEN, HeldOut, Selection, hold_out, select
from unicoder.trainer.corpus.shards import describe, write_shard
from unicoder.trainer.data.manifest import FILE_NAME, Group, Manifest
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.formats.readers import Source
from unicoder.trainer.tokenizer import Tokenizer, open_tokenizer

COUNTS, DAN_FILE = "token_counts.npy", "dan.safetensors"
WORK_FORMAT = 2  # of the unfinished work, which is done again if it has another
GroupKey = tuple[Kind, Family]


@dataclass
class Stages:
    """Prepares the `sources`, but for those that are `done`, whose shards are in `earlier`."""

    shop: WorkQueue
    out: Path
    options: Options
    origins: Origins
    earlier: Manifest | None
    done: set[str]
    sources: dict[str, Source]  # by stamp

    def __post_init__(self) -> None:
        self.sizes, self.cleaning = self.options.sizes, self.options.cleaning
        self.given = self.options.tokenizer
        families = {group.languages for group in self.earlier.groups} if self.earlier else set()
        self.kept = families & {self.sources[stamp].languages for stamp in self.done}
        tokenizer = self.earlier and self.earlier.tokenizer
        self.folder = self.shop.folder / digest(
            self.origins, sorted(self.done), tokenizer, WORK_FORMAT
        )

    def run(self) -> Manifest:
        chunks, dropped = self._read()
        parts = self._select(chunks)
        self.shop.finish({self.folder / "learnt": partial(self._learn, parts)}, "learning")
        tokenizer = open_tokenizer(self.folder / "learnt")
        written = self._write(parts, tokenizer)
        with holding(self.shop.folder / "out.lock", wait=True):
            assembled = self.folder / "assembled"
            if not assembled.exists() or Origins.read(self.out) != self.origins:
                with replacing_folder(self.out, assembly.prepared_names) as root:
                    (root / SOURCES).mkdir(parents=True)
                    self._assemble(written, dropped, tokenizer, root)
                assembled.touch()
            return Manifest.parse((self.out / FILE_NAME).read_bytes(), FILE_NAME)

    def _read(self) -> tuple[dict[GroupKey, list[Chunk]], dict[GroupKey, Counter[str]]]:
        checked = "doubtful" not in self.cleaning.keep
        new = {
            self.shop.folder / "read" / digest(stamp, self.origins.options, checked): source
            for stamp, source in self.sources.items()
            if stamp not in self.done
        }
        if self.earlier:
            say(
                f"keeping the tokenizer, and the shards of {len(self.done)} source(s); "
                "--fresh redoes all"
            )
        largest = sorted(new, key=lambda place: -sum(f.stat().st_size for f in new[place].files))
        read = partial(write_chunks, cleaning=self.cleaning, chunk_bytes=self.sizes.shard_bytes)
        pieces = {place: partial(read, new[place]) for place in largest}
        if self.cleaning.filter:
            # A filter's model is loaded once, here, where it has the GPU or all the cores.
            pairs = {place: pieces.pop(place) for place in largest if new[place].kind == "parallel"}
            replace(self.shop, workers=0).finish(pairs, "filtering")
        self.shop.finish(pieces, "reading")
        chunks: dict[GroupKey, list[Chunk]] = defaultdict(list)
        dropped: dict[GroupKey, Counter[str]] = defaultdict(Counter)
        for place, source in new.items():
            spooled, key = ChunkedSource.read(place), (source.kind, source.languages)
            dropped[key].update(spooled.dropped)
            if spooled.chunks:
                chunks[key] += chunks_in(place, source.split)
            else:
                causes = "".join(f"; {n:,} line(s), {why}" for why, n in spooled.dropped.items())
                say(f"not used, as it holds no text{causes}: {source}")
        if not chunks and not self.kept:
            raise UserError("every file of the corpus is empty, or has nothing that cleaning keeps")
        return dict(sorted(chunks.items())), dropped

    def _selection(self, family: Family) -> Selection:
        return Selection(self.folder / "selected" / name_of(family))

    def _held_out(self, family: Family) -> HeldOut:
        return HeldOut(self.folder / "held_out" / name_of(family))

    def _select(self, chunks: dict[GroupKey, list[Chunk]]) -> dict[GroupKey, list[Part]]:
        new: dict[Family, dict[Kind, list[Chunk]]] = defaultdict(dict)
        for (kind, family), own in chunks.items():
            new[family][kind] = own
        earlier = {family: assembly.seen_in(self.out, family) for family in self.kept}
        records = earlier | {family: self._held_out(family).record for family in new}
        with_language = defaultdict(set)
        for family in records:
            for language in family:
                with_language[language].add(family)

        def pivot_of(family: Family) -> str:
            return min(family, key=lambda language: (-len(with_language[language]), language))

        def round_of(family: Family) -> tuple[int, str]:
            """Pairs that share their pivot hold out at once, and follow the rounds before them."""
            pivot = pivot_of(family)
            return (-len(with_language[pivot]), pivot) if len(family) == 2 else (0, "")

        selecting, decided = {}, earlier.keys() - new
        for _, members in groupby(sorted(new, key=round_of), round_of):
            holding_out, families = {}, list(members)
            for family in families:
                related = sorted(set().union(*(with_language[language] for language in family)))
                stay = [earlier[other] for other in related if other in earlier]
                leading = [
                    records[o] for o in related if o in decided and len(o) == len(family) == 2
                ]
                held, text = self._held_out(family), (new[family], earlier.get(family))
                holding_out[held.folder] = partial(
                    hold_out,
                    *text,
                    stay,
                    leading,
                    self.sizes.held_out,
                    family.index(pivot_of(family)),
                )
                selecting[self._selection(family).folder] = partial(
                    select,
                    *text,
                    held,
                    [records[other] for other in related],
                    "duplicates" not in self.cleaning.keep,
                )
            self.shop.finish(holding_out, "holding out")
            decided.update(families)
        self.shop.finish(selecting, "selecting")
        kept = (
            self._selection(family).kept(kind, number).any()
            for (kind, family), own in chunks.items()
            for number in range(len(own))
        )
        if not self.kept and not any(kept):
            raise UserError(
                "no line is left to train on, as all are held out or share a sentence with one "
                "that is; check above that the files are read rightly, or `prepare` with "
                "--held-out 0. To train on dev and test data, give --keep splits"
            )
        return {
            (kind, family): [
                Part(family, chunk, partial(self._selection(family).kept, kind, number))
                for number, chunk in enumerate(own)
            ]
            for (kind, family), own in chunks.items()
        }

    def _learn(self, parts: dict[GroupKey, list[Part]], folder: Path) -> None:
        everything = [part for own in parts.values() for part in own]
        if self.earlier:
            tokenizer = open_tokenizer(self.out)
        elif self.given:
            tokenizer, most, new = self.given, self.sizes.new_pieces, self.options.new_languages
            if most:
                tokenizer = learning.with_new_pieces(tokenizer, everything, most, new)
            if self.sizes.trim:
                tokenizer = learning.without_unused_pieces(tokenizer, everything)
        else:
            tokenizer = learning.new_tokenizer(everything, self.sizes.vocabulary)
        if "tokenizer" not in self.cleaning.keep:
            learning.check_spelling(tokenizer, everything)
        (folder / tokenizer.file_name).write_bytes(tokenizer.content)
        pairs = [part for (kind, _), own in parts.items() if kind == "parallel" for part in own]
        if self.options.negatives and (dan := learning.new_dan(pairs, tokenizer)):
            (folder / DAN_FILE).write_bytes(safetensors.torch.save(dan.state_dict()))

    def _write(
        self, parts: dict[GroupKey, list[Part]], tokenizer: Tokenizer
    ) -> dict[GroupKey, list[Path]]:
        """Each group's folders, of a shard each. The last is its held-out part's."""

        @cache
        def dan() -> DAN | None:
            if not (path := self.folder / "learnt" / DAN_FILE).exists():
                return None
            (model := DAN(len(tokenizer))).load_state_dict(safetensors.torch.load_file(path))
            return model

        def write(kind: Kind, part: Part, folder: Path) -> None:
            model = dan() if kind == "parallel" else None
            mining = (model, self._selection(part.languages).listed()) if model else None
            write_shard(BlockMaker(tokenizer, part, mining, self.sizes.block_tokens), kind, folder)

        pieces, written = {}, defaultdict(list)
        for (kind, family), own in parts.items():
            held_out = Part.whole(family, self._held_out(family).chunk(kind))
            for number, part in enumerate([*own, held_out]):
                place = self.folder / "written" / f"{kind}.{name_of(family)}.{number}"
                pieces[place] = partial(write, kind, part)
                written[kind, family].append(place)
        self.shop.finish(pieces, "writing shards")
        return written

    def _assemble(
        self,
        written: dict[GroupKey, list[Path]],
        dropped: dict[GroupKey, Counter[str]],
        tokenizer: Tokenizer,
        root: Path,
    ) -> None:
        before = self.earlier.groups if self.earlier else ()
        groups: dict[GroupKey, Group] = {
            (g.kind, g.languages): g for g in before if g.languages in self.kept
        }
        for group in groups.values():
            assembly.carry_over(group, self.out, root)
        for (kind, family), (*train, held_out) in written.items():
            group = groups.get((kind, family)) or assembly.empty_group(kind, family)
            lost = dropped[kind, family] + self._selection(family).dropped(kind)
            groups[kind, family] = assembly.with_shards(group, train, held_out, lost, root)
        token_counts = np.zeros(len(tokenizer), np.int64)
        for family in sorted({family for _, family in groups}):
            new = [p for (_, own), places in written.items() if own == family for p in places[:-1]]
            old = assembly.counts_in(self.out, family) if family in self.kept else None
            token_counts += (counts := assembly.summed_counts(old, new, len(tokenizer)))
            np.save(assembly.counts_in(root, family), counts)
            seen = (
                self._selection(family).folder / SEEN if new else assembly.seen_in(self.out, family)
            )
            assembly.link(seen, assembly.seen_in(root, family))
        (root / tokenizer.file_name).write_bytes(tokenizer.content)
        np.save(root / COUNTS, token_counts)
        self.origins.write(root)
        given = self.given or tokenizer
        edited = given.vocabulary != tokenizer.vocabulary
        manifest = Manifest(
            languages=tuple(sorted({language for _, family in groups for language in family})),
            vocab_size=len(tokenizer),
            tokenizer=describe(root, tokenizer.file_name),
            token_counts=describe(root, COUNTS),
            groups=tuple(groups[key] for key in sorted(groups)),
            edited_from=given.vocabulary if edited else given.edited_from,
        )
        (root / FILE_NAME).write_text(manifest.dump(), encoding="utf-8")

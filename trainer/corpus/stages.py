"""The stages of `prepare`. Each is pieces of work in a `WorkQueue`, named by all that decides them.

read each source → hold out and select rows → learn a tokenizer and a DAN → write shards → assemble
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import dump_record
from unicoder.trainer.base.outputs import replacing_folder
from unicoder.trainer.base.work_queue import WorkQueue, digest
from unicoder.trainer.corpus import negatives, provenance, vocabulary
from unicoder.trainer.corpus.assembly import joined_group, link
from unicoder.trainer.corpus.chunks import (
    KEPT,
    Chunk,
    Languages,
    read_chunks,
    save_array,
    write_chunks,
)
from unicoder.trainer.corpus.options import Options
from unicoder.trainer.corpus.provenance import Provenance, side_files
from unicoder.trainer.corpus.selection import SEEN, Selection
from unicoder.trainer.corpus.shards import COUNTS, describe, write_shard
from unicoder.trainer.data.manifest import FILE_NAME, Manifest
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.formats.readers import Source
from unicoder.trainer.tokenizer import Tokenizer, open_tokenizer

TOKEN_COUNTS = "token_counts.npy"
WORK_FORMAT = 3  # of the unfinished work, which is done again if it has another
GroupKey = tuple[Kind, Languages]


@dataclass
class Stages:
    """Prepares the `sources`, but for those that are `done`, whose shards are in `earlier`."""

    queue: WorkQueue
    options: Options
    provenance: Provenance
    sources: dict[str, Source]  # by stamp
    earlier: Manifest | None
    done: set[str]

    def __post_init__(self) -> None:
        staying = {self.sources[stamp].languages for stamp in self.done}
        self.kept = (
            [g for g in self.earlier.groups if g.languages in staying] if self.earlier else []
        )
        tokenizer = self.earlier and self.earlier.tokenizer
        self.work = self.queue.folder / digest(
            self.provenance, sorted(self.done), tokenizer, WORK_FORMAT
        )
        self.dropped = defaultdict[GroupKey, Counter[str]](Counter)  # by the first stage

    def run(self) -> Manifest:
        out = self.options.out
        prepared = {group.languages: out / side_files(group.languages)[0] for group in self.kept}
        selection = Selection(self._read(), prepared, self.options, self.work)
        chunks = selection.run(self.queue)
        if not self.kept and not any(chunk.has_status(KEPT).any() for chunk in chunks):
            raise UserError(
                "no line is left to train on, as all are held out or share a sentence with one "
                "that is; check above that the files are read rightly, or `prepare` with "
                "--held-out 0. To train on dev and test data, give --keep splits"
            )
        self.queue.finish({self.work / "learnt": partial(self._learn, chunks)}, "learning")
        tokenizer = open_tokenizer(self.work / "learnt")
        written = self._write(chunks, selection, tokenizer)
        with self.queue.alone():
            assembled = self.work / "assembled"
            if not assembled.exists() or Provenance.read(out) != self.provenance:
                with replacing_folder(out, provenance.prepared_names) as root:
                    self._assemble(written, selection, tokenizer, root)
                assembled.touch()
            return provenance.read_manifest(out)

    def _read(self) -> list[Chunk]:
        if self.earlier:
            say(
                f"keeping the tokenizer, and the shards of {len(self.done)} source(s); "
                "--fresh redoes all"
            )
        cleaning = self.options.cleaning
        key = self.provenance.options, "doubtful" in cleaning.keep, WORK_FORMAT
        new = {
            self.queue.folder / "read" / digest(stamp, key): source
            for stamp, source in self.sources.items()
            if stamp not in self.done
        }
        largest = sorted(new, key=lambda folder: -sum(f.stat().st_size for f in new[folder].files))
        pieces = {folder: partial(write_chunks, new[folder], self.options) for folder in largest}
        if cleaning.filter:
            # A filter's model is loaded once, here, where it has the GPU or all the cores.
            pairs = {
                folder: pieces.pop(folder) for folder in largest if new[folder].kind == "parallel"
            }
            replace(self.queue, workers=0).finish(pairs, "filtering")
        self.queue.finish(pieces, "reading")
        chunks = []
        for folder, source in new.items():
            own, dropped = read_chunks(source, folder)
            chunks += own
            self.dropped[source.kind, source.languages].update(dropped)
            if not own:
                causes = "".join(f"; {n:,} line(s), {why}" for why, n in dropped.items())
                say(f"not used, as it holds no text{causes}: {source}")
        if not chunks and not self.kept:
            raise UserError("every file of the corpus is empty, or has nothing that cleaning keeps")
        return sorted(chunks, key=lambda chunk: (chunk.kind, chunk.languages))

    def _learn(self, chunks: list[Chunk], folder: Path) -> None:
        if self.earlier:
            tokenizer = open_tokenizer(self.options.out)
        else:
            tokenizer = vocabulary.tokenizer_for(chunks, self.options)
        if "tokenizer" not in self.options.cleaning.keep:
            vocabulary.check_coverage(tokenizer, chunks)
        (folder / tokenizer.file_name).write_bytes(tokenizer.content)
        if self.options.negatives:
            negatives.train_dan([c for c in chunks if c.kind == "parallel"], tokenizer, folder)

    def _write(
        self, chunks: list[Chunk], selection: Selection, tokenizer: Tokenizer
    ) -> dict[GroupKey, list[Path]]:
        """Returns each group's folders, of a shard each. The last has its held-out rows."""
        load_dan = cache(partial(negatives.load_dan, self.work / "learnt", len(tokenizer)))

        def write(chunk: Chunk, folder: Path) -> None:
            dan = load_dan() if chunk.kind == "parallel" else None
            miner = (
                negatives.Miner(dan, selection.folder("selected", chunk.languages)) if dan else None
            )
            write_shard(chunk, tokenizer, miner, self.options.sizes.block_tokens, folder)

        held_out = [
            Chunk(selection.folder("held_out", languages) / kind, kind, languages)
            for kind, languages in sorted({(chunk.kind, chunk.languages) for chunk in chunks})
        ]
        pieces, written = {}, defaultdict(list)
        for chunk in chunks + held_out:
            folder = self.work / "written" / chunk.name
            pieces[folder] = partial(write, chunk)
            written[chunk.kind, chunk.languages].append(folder)
        self.queue.finish(pieces, "writing shards")
        return written

    def _assemble(
        self,
        written: dict[GroupKey, list[Path]],
        selection: Selection,
        tokenizer: Tokenizer,
        root: Path,
    ) -> None:
        out, groups = self.options.out, {(g.kind, g.languages): g for g in self.kept}
        for group in self.kept:
            for file in provenance.shard_files(group):
                link(out / file.name, root / file.name)
        for key, (*train, held_out) in written.items():
            groups[key] = joined_group(groups.get(key), train, held_out, self.dropped[key], root)
        token_counts = np.zeros(len(tokenizer), np.int64)
        for languages in {languages for _, languages in groups}:
            seen_file, counts_file = side_files(languages)
            new = [
                f for (_, own), folders in written.items() if own == languages for f in folders[:-1]
            ]
            link(
                selection.folder("selected", languages) / SEEN if new else out / seen_file,
                root / seen_file,
            )
            is_kept = languages in selection.prepared
            counts = np.load(out / counts_file) if is_kept else np.zeros_like(token_counts)
            for tokens, occurrences in (np.load(folder / COUNTS) for folder in new):
                counts[tokens] += occurrences
            save_array(root / counts_file, counts)
            token_counts += counts
        save_array(root / TOKEN_COUNTS, token_counts)
        (root / tokenizer.file_name).write_bytes(tokenizer.content)
        (root / provenance.RECORD).write_text(
            dump_record(self.provenance, provenance.FORMAT), "utf-8"
        )
        given = self.options.tokenizer or tokenizer
        is_edited = given.vocabulary != tokenizer.vocabulary
        manifest = Manifest(
            languages=tuple(sorted({tag for _, languages in groups for tag in languages})),
            vocab_size=len(tokenizer),
            tokenizer=describe(root, tokenizer.file_name),
            token_counts=describe(root, TOKEN_COUNTS),
            groups=tuple(groups[key] for key in sorted(groups)),
            edited_from=given.vocabulary if is_edited else given.edited_from,
        )
        (root / FILE_NAME).write_text(manifest.dump(), encoding="utf-8")

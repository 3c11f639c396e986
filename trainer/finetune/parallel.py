"""`finetune --parallel`: training data for a language that has no labels and no translator.

A first model learns the source's labels, and labels the source side of the user's sentence pairs.
Those labels are carried to the other side.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.files import dump_record, parse_record
from unicoder.trainer.base.languages import matching
from unicoder.trainer.evaluation.projection import Aligner
from unicoder.trainer.finetune.protocol import Protocol
from unicoder.trainer.finetune.splits import Sets
from unicoder.trainer.formats.items import Item, fingerprint, shuffled
from unicoder.trainer.formats.listing import corpus_listing, reading_of
from unicoder.trainer.formats.sources import find_sources
from unicoder.trainer.formats.splits import by_split
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.inference.lazy_model import LazyModel
from unicoder.trainer.runtime.run_folder import outputs_of
from unicoder.trainer.tasks.task import MarkingTask, Translated

PROJECTED, FORMAT = "projected.json", 1
MOST_PAIRS, LONGEST = 20_000, 1000  # of a language, unless --max-train is given; characters a side
# By their two languages. An item has the source's text, and then its translation.
Pairs = dict[tuple[str, str], list[Item]]


@dataclass(frozen=True)
class Projected:
    basis: list[str]  # all that the examples depend on
    sets: dict[str, list[Item]]


def read_pairs(protocol: Protocol, corpus: Path) -> Pairs:
    """Returns a fixed sample of the training pairs between a source and each target."""
    settings, task = protocol.settings, protocol.task
    if settings.transfers != ["test"] or settings.language_counts:
        raise UserError("--parallel takes the place of translations; leave out --setting")
    if task.is_contrastive or any(own[0].second for own in protocol.data.sets.values()):
        raise UserError("--parallel is for tags, and for the classes of single texts")
    found = find_sources(corpus, out=settings.out)
    pairs: dict[tuple[str, str], list[tuple[str, ...]]] = defaultdict(list)
    wanted = [
        tag for tag in (*protocol.targets, *protocol.target_tags) if tag not in protocol.sources
    ]
    most, used = settings.max_train or MOST_PAIRS, []
    held_out = (own for key, own in protocol.data.sets.items() if key.split != "train")
    tested = {"".join(item.first.split()) for own in held_out for item in own}
    for source in (own for each in found.sources for own in by_split(each, corpus)):
        for order in (1, -1) if source.kind == "parallel" and source.split == "train" else ():
            first, second = source.languages[::order]
            own, other = matching(first, protocol.sources), matching(second, wanted or [second])
            if own and other and other not in protocol.sources:
                used.append(source)
                rows = (row[::order] for row in source.rows(Counter()))
                fitting = (row for row in rows if all(0 < len(text) <= LONGEST for text in row))
                unseen = (row for row in fitting if "".join(row[0].split()) not in tested)
                pairs[own, other] += islice(unseen, 10 * most)
    found.sources = used
    for line in corpus_listing(found, map(reading_of, used)):
        protocol.say(line)
    if not any(pairs.values()):
        raise UserError(
            f"--parallel {corpus} has no training pairs of {' or '.join(protocol.sources)} with "
            f"{' or '.join(wanted) or 'another language'}"
        )
    protocol.check_known([other for _, other in pairs])
    return {
        languages: shuffled(
            Item(a, b, "", str(n), n, b) for n, (a, b) in enumerate(dict.fromkeys(rows))
        )[:most]
        for languages, rows in pairs.items()
    }


def projected_sets(protocol: Protocol, pairs: Pairs, labeller: Path, device: str) -> Sets:
    """Labels the pairs once, and keeps the result, as another device would round differently."""
    settings, task = protocol.settings, protocol.task
    aligner_model = LazyModel(settings.aligner or settings.model)
    basis = [LazyModel(labeller).saved.version, aligner_model.saved.version]
    basis += (f"{languages} {fingerprint(items)}" for languages, items in pairs.items())
    if (path := settings.out / PROJECTED).exists():
        outputs_of(settings.out).check(PROJECTED)
        if (kept := parse_record(path.read_bytes(), Projected, FORMAT, path)).basis != basis:
            raise UserError(
                f"{settings.out} has another --parallel or --aligner; choose another --out"
            )
        return kept.sets
    model, sets = Embedder.open(labeller, device), defaultdict[str, list[Item]](list)
    for languages, items in pairs.items():
        aligner_model.check(languages[1], (item.second for item in items), "--parallel")
        aligner = Aligner(aligner_model.embedder if task.marks_text else model, languages)
        say(f"labelling {len(items):,} sentences in {languages[0]}, for {languages[1]}")
        sources = [Item(task.unlabelled(aligner.segmented(i.first, 0)), "", *i[2:]) for i in items]
        predicted = task.predict_labels(model, sources, languages[0])
        sources = [
            i._replace(label=label) for i, (label, _) in zip(sources, predicted, strict=True)
        ]
        if isinstance(task, MarkingTask):  # sentences with no entity would teach the model's misses
            marked = [bool(task.marked(source)) for source in sources]
            sources, items = list(compress(sources, marked)), list(compress(items, marked))
        translations = [Translated(aligner.segmented(item.second, 1)) for item in items]
        found = progress(task.project(aligner, sources, translations), len(items), "projecting")
        sets[languages[1]] += (carried := list(filter(None, found)))
        say(f"{len(items) - len(carried):,} are left out, as a label did not carry over")
    outputs_of(settings.out).write_text(PROJECTED, dump_record(Projected(basis, sets), FORMAT))
    return sets

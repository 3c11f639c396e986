"""The objectives. Each is one file, which turns a draw from a block into an example."""

from collections.abc import Callable
from dataclasses import dataclass

from unicoder.trainer.data.block import Block
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.manifest import Group, Manifest
from unicoder.trainer.data.objective import Draw
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.objectives import contrastive, mlm, paraphrase, tlm, word_recovery, xmlm

CONTRASTIVE = "contrastive"  # the one whose examples come in sets


@dataclass(frozen=True)
class Objective:
    build: Callable[[Draw], Example]
    kind: Kind
    needs: str
    heads: tuple[str, ...] = ("words",)  # of the model
    unit: str = "examples"  # the count in a shard's index that numbers its draws
    repeats: int = 1  # draws of each unit in an epoch

    def groups(self, manifest: Manifest, split: str = "train") -> list[Group]:
        """Those that can feed it."""
        return [
            group
            for group in manifest.groups
            if group.kind == self.kind and any(getattr(s, self.unit) for s in getattr(group, split))
        ]


OBJECTIVES = {
    "mlm": Objective(mlm.build, "mono", "text in mono/"),
    "tlm": Objective(tlm.build, "parallel", "pairs in parallel/"),
    "wr": Objective(
        word_recovery.build, "parallel", "pairs in parallel/", ("words", "recovery"), repeats=2
    ),
    "pc": Objective(
        paraphrase.build,
        "parallel",
        "pairs of like length in parallel/",
        ("pairs",),
        "negatives",
        repeats=2,
    ),
    "xmlm": Objective(xmlm.build, "documents", "aligned documents in documents/"),
    CONTRASTIVE: Objective(contrastive.build, "parallel", "pairs in parallel/", ("contrast",)),
}
THE_PAPERS = tuple(name for name in OBJECTIVES if name != CONTRASTIVE)


def count_examples(kind: Kind, block: Block) -> int:
    """What a shard's index records for a block."""
    return {"mono": mlm.count, "parallel": tlm.count, "documents": xmlm.count}[kind](block)

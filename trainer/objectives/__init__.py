"""The objectives. Each is one file, which turns a draw from a block into an example."""

from collections.abc import Iterable

from unicoder.trainer.data.block import Block
from unicoder.trainer.data.objective import Objective
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.objectives import (
    contrastive,
    distill,
    mlm,
    paraphrase,
    tlm,
    word_recovery,
    xmlm,
)

OBJECTIVES = {
    "mlm": Objective(mlm.build, "mono", streams=True, masks=True),
    "tlm": Objective(tlm.build, "parallel", masks=True),
    "wr": Objective(word_recovery.build, "parallel", ("words", "recovery"), repeats=2),
    "pc": Objective(paraphrase.build, "parallel", ("pairs",), unit="negatives", repeats=2),
    "xmlm": Objective(xmlm.build, "documents", streams=True, masks=True),
    "contrastive": contrastive.OBJECTIVE,
    "distill": distill.OBJECTIVE,
    "distill-long": distill.LONG_OBJECTIVE,
}
THE_PAPERS = "mlm", "tlm", "wr", "pc", "xmlm"
DEFAULT_OBJECTIVES = {"paper": THE_PAPERS, "fast": (*THE_PAPERS, "contrastive")}


def objectives_named(names: Iterable[str]) -> dict[str, Objective]:
    return {name: OBJECTIVES[name] for name in names}


def count_examples(kind: Kind, block: Block) -> int:
    """Counts the examples that a block of this kind yields, for its shard's index."""
    return {"mono": mlm.count, "parallel": tlm.count, "documents": xmlm.count}[kind](block)

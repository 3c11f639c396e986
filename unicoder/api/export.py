"""`unicoder export`."""

from os import fspath
from pathlib import Path
from typing import Literal

from unicoder.api.command import Result, StrPath, command
from unicoder.trainer.base.console import say
from unicoder.trainer.base.outputs import claimed
from unicoder.trainer.export import exporter


@command
def export(
    model: StrPath,
    *,
    out: StrPath,
    format: Literal["transformers", "sentence-transformers"] | None = None,
    lang: str | None = None,
) -> Result:
    """Writes a model for another library, and returns how far its outputs are from ours.

    The `format` follows the model: a sentence encoder goes to `sentence-transformers`.
    `lang` folds that language's embedding in, for a class that cannot be told the language.
    """
    with claimed(Path(out)):
        difference = exporter.export(fspath(model), Path(out), lang, format)
    say(f"wrote {out}; loaded again, it gives our outputs within {difference:.0e}")
    return {"out": str(out), "difference": difference}

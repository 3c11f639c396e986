"""`unicoder export`."""

from os import fspath
from pathlib import Path
from typing import Annotated, Literal

from unicoder.api.command import Result, command
from unicoder.api.options import AnyModel, StrPath
from unicoder.trainer.base.console import say


@command
def export(
    model: AnyModel,
    *,
    out: Annotated[StrPath, "the folder to write"],
    format: Annotated[
        Literal["transformers", "sentence-transformers"] | None,
        "the library (default: the second for a sentence encoder)",
    ] = None,
    lang: Annotated[str | None, "fold this language's embedding into the weights"] = None,
) -> Result:
    """Writes a model for transformers or sentence-transformers, and checks its outputs."""
    from unicoder.trainer.export import exporter

    difference = exporter.export(fspath(model), Path(out), lang, format)
    say(f"wrote {out}; loaded again, it gives our outputs within {difference:.0e}")
    return {"out": str(out), "difference": difference}

"""`unicoder search`."""

from pathlib import Path
from typing import Annotated, Unpack

from pydantic import Field

from unicoder.api.command import Result, command
from unicoder.api.options import (
    AnyModel,
    Count,
    Layer,
    Names,
    Overwrite,
    Precision,
    Reading,
    StrPath,
    languages_in,
    names_in,
)
from unicoder.errors import UserError


@command
def search(
    queries: Annotated[StrPath, "a query on each line, or a table"],
    documents: Annotated[StrPath, "a document on each line, or a table"],
    *,
    model: AnyModel,
    out: Annotated[StrPath, "a table; or TREC's run format, if it ends in .trec"],
    top: Annotated[Count, Field(le=1000), "documents for each query"] = 10,
    langs: Annotated[Names, "the languages of queries and documents"] = (),
    columns: Annotated[Names, "the queries' column and the documents'"] = (),
    query_prompt: Annotated[str | None, "a prefix for each search query"] = None,
    document_prompt: Annotated[str | None, "a prefix for each searched document"] = None,
    layer: Layer = None,
    precision: Precision = "fp32",
    overwrite: Overwrite = False,
    **reading: Unpack[Reading],
) -> Result:
    """Finds the best documents for each query. A long document scores as its best passage."""
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.formats.output import DELIMITED, JSON, check_form
    from unicoder.trainer.formats.search import DOCUMENT, QUERY, open_side
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.inference.lazy_model import LazyModel
    from unicoder.trainer.mining.search import search
    from unicoder.trainer.model_files.huggingface import require

    require("faiss", "search", "search")
    paths, languages, names = (
        [Path(queries), Path(documents)],
        languages_in(langs),
        names_in(columns),
    )
    if languages[2:] or len(names) not in (0, 2):
        raise UserError("--langs and --columns take the queries' and then the documents'")
    check_form(Path(out), [*DELIMITED, *JSON, ".trec", ".txt"])
    target, hints = OutputFile(Path(out), "search", overwrite, paths), Hints(**reading)
    files = [
        open_side(
            path, languages[at] if languages else None, names[at] if names else "", usual, hints
        )
        for at, path, usual in zip((0, -1), paths, (QUERY, DOCUMENT), strict=True)
    ]
    prompts = query_prompt, document_prompt
    return {"out": str(out)} | search(
        files, LazyModel(model, precision, layer), prompts, top, target
    )

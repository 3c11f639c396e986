"""`unicoder predict`."""

from contextlib import ExitStack
from io import TextIOBase
from os import PathLike, fspath
from pathlib import Path

from pydantic import InstanceOf

from unicoder.api.command import Names, Result, StrPath, command, names_in
from unicoder.trainer.base.files import atomic_output, check_output
from unicoder.trainer.base.outputs import claiming_file
from unicoder.trainer.inference.predictions import as_line, predictions


@command
def predict(
    file: StrPath,
    *,
    model: StrPath,
    lang: str | None = None,
    columns: Names = (),
    out: StrPath | InstanceOf[TextIOBase] | None = None,
    json: bool = False,
    overwrite: bool = False,
) -> list[Result]:
    """Returns the label, its probability and the line, for each line or record of `file`.

    Given `out`, a path or an open file, it writes them there as they come, and returns none. They
    are then JSON lines if `json`.
    """
    path = Path(out) if isinstance(out, str | PathLike) else None
    check_output(path, Path(file))
    rows = predictions(Path(file), fspath(model), lang, names_in(columns))
    if not out:
        return list(rows)
    with ExitStack() as stack:
        if path:
            stack.enter_context(claiming_file(path, overwrite))
            out = stack.enter_context(
                stack.enter_context(atomic_output(path)).open("w", encoding="utf-8")
            )
        assert isinstance(out, TextIOBase)
        out.writelines(f"{as_line(row, json)}\n" for row in rows)
    return []

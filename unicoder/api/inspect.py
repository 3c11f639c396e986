"""`unicoder inspect`."""

from os import fspath
from pathlib import Path
from typing import Annotated

from unicoder.api.command import Result, as_json, command
from unicoder.api.options import StrPath
from unicoder.errors import UserError
from unicoder.trainer.base.address import Address, is_remote


@command
def inspect(
    path: Annotated[StrPath, "prepared data, or a run"],
    *,
    alpha: Annotated[float, "show the languages' sampling shares under this exponent"] = 0,
) -> Result:
    """Shows the counts and examples of prepared data, or the state of a run."""
    from unicoder.trainer.data.dataset import Dataset
    from unicoder.trainer.data.manifest import FILE_NAME
    from unicoder.trainer.objectives.report import counts, decoded_examples
    from unicoder.trainer.runtime.history import is_run, summarise

    path = Address(fspath(path))
    if is_run(Path(path)):
        return summarise(Path(path))
    for folder in () if is_remote(path) else Path(path).parents[:2]:
        if is_run(folder) and not Path(path, FILE_NAME).is_file():
            raise UserError(f"{path} is inside a run; inspect the run itself, {folder}")
    if not 0 <= alpha <= 1:
        raise UserError(f"--alpha {alpha}: must be from 0 to 1")
    dataset = Dataset(path)
    report = counts(dataset.manifest, alpha)
    return as_json(report | {"examples": decoded_examples(dataset, list(report["shares"]))})

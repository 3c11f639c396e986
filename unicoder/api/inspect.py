"""`unicoder inspect`."""

from os import fspath
from pathlib import Path

from unicoder.api.command import Result, StrPath, as_json, command
from unicoder.errors import UserError
from unicoder.trainer.base.address import Address, is_remote
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.manifest import FILE_NAME
from unicoder.trainer.objectives.report import counts, decoded_examples
from unicoder.trainer.runtime.history import is_run, summarise


@command
def inspect(path: StrPath, *, alpha: float = 0) -> Result:
    """Returns the state of a run; or prepared data's counts, shares under `alpha`, and examples."""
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

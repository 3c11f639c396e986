"""`unicoder finetune`."""

from typing import Annotated, Any

from unicoder.api.command import StrPath, command, taking
from unicoder.api.process import listening, raise_if_stopped
from unicoder.trainer.formats.items import TaskName
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.loading import Layers, load_settings
from unicoder.trainer.settings.run import Word


class Results(dict[str, dict[str, float]]):
    """Percentages by setting and language. `table` shows them with their spread and warnings."""

    table: str
    warnings: list[str]


@taking(FinetuneSettings)
@command
def finetune(
    task: Annotated[TaskName, Word],
    *,
    deepspeed_config: StrPath | None = None,
    recipe: StrPath | None = None,
    **settings: Any,
) -> Results:
    """Trains on labels in some languages, and returns the task's measure in each language.

    `model` and `data` must be given. It resumes, and stops early, as `pretrain` does.
    """
    with listening() as signals:
        resolved, file = load_settings(
            FinetuneSettings, settings, recipe, deepspeed_config, _inherit
        )
        from unicoder.trainer.finetune import experiment  # slow, as in `pretrain`

        stop, report = experiment.finetune(task, resolved, file, signals)
    raise_if_stopped(stop)
    assert report
    results = Results(report.results())
    results.table, results.warnings = str(report), report.warnings()
    return results


def _inherit(first: FinetuneSettings) -> Layers:
    from unicoder.trainer.finetune.job import recipe_of

    return {str(first.out): recipe_of(first.out)}

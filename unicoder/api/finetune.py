"""`unicoder finetune`."""

from typing import Annotated, Any

from unicoder.api.command import command_with
from unicoder.api.options import DeepSpeedConfig, StrPath
from unicoder.api.process import listening, raise_if_stopped
from unicoder.trainer import migrations
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.loading import Layers, load_settings
from unicoder.trainer.settings.run import Word


class Results(dict[str, dict[str, float]]):
    """Percentages by setting and language. `table` shows them with their spread and warnings."""

    table: str
    warnings: list[str]


@command_with(FinetuneSettings)
def finetune(
    task: Annotated[str, Word, "classify, tag, qa, search, xnli or xqa"],
    *,
    deepspeed_config: DeepSpeedConfig = None,
    recipe: Annotated[StrPath | None, "a YAML file of settings; or paper"] = None,
    **settings: Any,
) -> Results:
    """Trains on labelled data in some languages, and tests in others.

    It stops and resumes as `pretrain` does.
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
    from unicoder.trainer.finetune.job import has_weights, stored_record

    record = stored_record(first.out)  # a run keeps its rate, whatever the default has become
    rate = {"lr": record["--lr"]} if record and has_weights(first.out) else {}
    return {str(first.out): migrations.finetuning_defaults(record) | rate}

import json
from argparse import Namespace

from unicoder.trainer.base.console import say
from unicoder.trainer.base.launch import launched_ranks
from unicoder.trainer.runtime.stopping import Signals
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.loading import read_recipe, validate
from unicoder.trainer.settings.pretrain import PretrainSettings


def configure(arguments: Namespace) -> tuple[FinetuneSettings, DeepSpeedFile]:
    kind, recipe, path = FinetuneSettings, arguments.recipe, arguments.deepspeed_config
    flags = {name: value for name, value in vars(arguments).items() if name in kind.model_fields}
    layers = {str(recipe): read_recipe(recipe, kind)} if recipe else {}
    file = DeepSpeedFile.read(path) if path else DeepSpeedFile()
    first = validate(kind, layers, flags)
    from_json = file.settings(max(1, launched_ranks() // first.tensor_parallel))
    # The shipped files serve both commands, and their 512 is pre-training's.
    shipped = from_json.get("batch_size") == PretrainSettings.model_fields["batch_size"].default
    if shipped or "batch_size" in first.model_fields_set:
        from_json.pop("batch_size", None)
    return validate(kind, {**layers, file.name: from_json}, flags), file


def run(arguments: Namespace) -> int:
    signals = Signals().listen()
    settings, file = configure(arguments)
    from unicoder.trainer.finetune.experiment import finetune  # slow, as in `pretrain`

    stop, report = finetune(arguments.task, settings, file, signals)
    if report:
        print(json.dumps(report.results()) if arguments.json else report)
        for warning in report.warnings() * arguments.json:
            say(warning)
        say(f"wrote results.json, results.md and results.png in {settings.out}")
    return stop.exit_code

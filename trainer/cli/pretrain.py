from argparse import Namespace

from unicoder.trainer.base.launch import launched_ranks
from unicoder.trainer.runtime.stopping import Signals
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.loading import read_recipe, resolve
from unicoder.trainer.settings.pretrain import PretrainSettings


def configure(arguments: Namespace) -> tuple[PretrainSettings, DeepSpeedFile]:
    flags = {
        name: value
        for name, value in vars(arguments).items()
        if name in PretrainSettings.model_fields
    }
    layers = {str(arguments.recipe): read_recipe(arguments.recipe)} if arguments.recipe else {}
    path = arguments.deepspeed_config
    file = DeepSpeedFile.read(path) if path else DeepSpeedFile()
    first = resolve(layers, flags)
    if first.init_from:
        from unicoder.trainer.model_files.warm_start import defaults_from

        layers = {first.init_from: defaults_from(first.init_from, first.out), **layers}
    data_ranks = max(1, launched_ranks() // first.tensor_parallel)
    from_json = file.settings(data_ranks)
    if any("batch_size" in layer for layer in layers.values()):
        from_json.pop("batch_size", None)
    return resolve({**layers, file.name: from_json}, flags), file


def run(arguments: Namespace) -> int:
    signals = Signals().listen()
    settings, file = configure(arguments)
    # Only now, as torch takes seconds to import: a signal or a typing error need not wait for it.
    from unicoder.trainer.pretrain.job import pretrain

    return pretrain(settings, file, signals).exit_code

"""Unicoder: a multilingual encoder, and the trainer that makes it. docs/api.md describes this."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING
from warnings import catch_warnings

from unicoder.errors import StoppedError, TransientError, UserError
from unicoder.version import __version__

# An install has trainer/ and model/ inside this package (see setup.py). A checkout has them beside
# it, and runs without being installed.
if not Path(__file__).with_name("trainer").exists():
    __path__.append(str(Path(__file__).parents[1]))

if TYPE_CHECKING:
    from unicoder.api.adapt import adapt
    from unicoder.api.align import align
    from unicoder.api.demo import demo
    from unicoder.api.doctor import doctor
    from unicoder.api.download import download
    from unicoder.api.embed import embed
    from unicoder.api.evaluate import evaluate
    from unicoder.api.export import export
    from unicoder.api.finetune import finetune
    from unicoder.api.init import init
    from unicoder.api.inspect import inspect
    from unicoder.api.load import load
    from unicoder.api.mine import mine
    from unicoder.api.predict import predict
    from unicoder.api.prepare import prepare
    from unicoder.api.pretrain import pretrain
    from unicoder.api.score import score
    from unicoder.api.translate import translate
else:

    def __getattr__(name: str) -> object:
        """Imports a function when it is first used, so that `--help` does not wait for torch."""
        if name not in __all__:
            raise AttributeError(f"module 'unicoder' has no attribute {name!r}")
        with catch_warnings():  # to which SciPy adds filters as it is imported
            return getattr(import_module(f"unicoder.api.{name}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "StoppedError",
    "TransientError",
    "UserError",
    "__version__",
    "adapt",
    "align",
    "demo",
    "doctor",
    "download",
    "embed",
    "evaluate",
    "export",
    "finetune",
    "init",
    "inspect",
    "load",
    "mine",
    "predict",
    "prepare",
    "pretrain",
    "score",
    "translate",
]

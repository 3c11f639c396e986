"""Unicoder: a multilingual encoder, and the trainer that makes it. docs/api.md describes this."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING
from warnings import catch_warnings

from unicoder.errors import StoppedError as StoppedError
from unicoder.errors import TransientError as TransientError
from unicoder.errors import UserError as UserError
from unicoder.version import __version__ as __version__

# An install has trainer/ and model/ inside this package (see setup.py). A checkout has them beside
# it, and runs without being installed.
if not Path(__file__).with_name("trainer").exists():
    __path__.append(str(Path(__file__).parents[1]))

# Each is the function of that name in api/NAME.py. `unicoder --help` lists them in this order.
COMMANDS = (
    "demo", "init", "doctor", "download", "prepare", "inspect",
    "pretrain", "adapt", "finetune",
    "translate", "project", "predict", "evaluate", "embed", "search", "export",
    "mine", "score", "align",
)  # fmt: skip

if TYPE_CHECKING:  # for editors and type checkers only
    from unicoder.api.adapt import adapt as adapt
    from unicoder.api.align import align as align
    from unicoder.api.demo import demo as demo
    from unicoder.api.doctor import doctor as doctor
    from unicoder.api.download import download as download
    from unicoder.api.embed import embed as embed
    from unicoder.api.evaluate import evaluate as evaluate
    from unicoder.api.export import export as export
    from unicoder.api.finetune import finetune as finetune
    from unicoder.api.init import init as init
    from unicoder.api.inspect import inspect as inspect
    from unicoder.api.load import load as load
    from unicoder.api.mine import mine as mine
    from unicoder.api.predict import predict as predict
    from unicoder.api.prepare import prepare as prepare
    from unicoder.api.pretrain import pretrain as pretrain
    from unicoder.api.project import project as project
    from unicoder.api.score import score as score
    from unicoder.api.search import search as search
    from unicoder.api.translate import translate as translate
else:
    __all__ = ["StoppedError", "TransientError", "UserError", "__version__", "load", *COMMANDS]

    def __getattr__(name: str) -> object:
        """Imports a function when it is first used, so that `unicoder.model` needs only torch."""
        if name not in __all__:
            raise AttributeError(f"module 'unicoder' has no attribute {name!r}")
        with catch_warnings():  # to which SciPy adds filters as it is imported
            return getattr(import_module(f"unicoder.api.{name}"), name)

    def __dir__() -> list[str]:
        return __all__

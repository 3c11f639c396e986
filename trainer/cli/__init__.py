"""The command line. Each command is a module, imported only when it runs, so help is instant."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from unicoder.errors import UserError
from unicoder.trainer.cli.arguments import parse
from unicoder.trainer.files import explain
from unicoder.trainer.runtime.stopping import INTERRUPTED

USER_ERROR = 2


def main(argv: Sequence[str] | None = None, default_command: str | None = None) -> NoReturn:
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv, default_command)
        sys.exit(import_module(f"{__name__}.{arguments.command}").run(arguments))
    except UserError as error:
        _fail(str(error), USER_ERROR)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = None
        sys.exit(1)
    except (ConnectionError, ChildProcessError) as error:  # worth a scheduler's second try
        _fail(explain(error), 1)
    except OSError as error:
        _fail(explain(error), USER_ERROR)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _fail(message: str, code: int) -> NoReturn:
    if message:  # empty on the ranks that leave the report to rank 0
        print(f"error: {message}", file=sys.stderr, flush=True)
    sys.exit(code)

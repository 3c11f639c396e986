"""The command line. Each command is a module, imported only when it runs, so help is instant."""

import atexit
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from unicoder.errors import TransientError, UserError
from unicoder.trainer.base.files import explain, kind_of
from unicoder.trainer.base.launch import report_final_error
from unicoder.trainer.cli.arguments import parse
from unicoder.trainer.runtime.stopping import INTERRUPTED

USER_ERROR = 2


def main(argv: Sequence[str] | None = None, default_command: str | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text, on a terminal that lacks its script
        sys.stdout.reconfigure(errors="backslashreplace")
    code = _run(sys.argv[1:] if argv is None else argv, default_command)
    if os.environ.get("WORLD_SIZE", "1") != "1":
        # A gloo thread that still holds a tensor aborts a process whose interpreter is shutting
        # down, and a scheduler would take that for a crash.
        atexit._run_exitfuncs()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(code)
    sys.exit(code)


def _run(argv: Sequence[str], default_command: str | None) -> int:
    try:
        arguments = parse(argv, default_command)
        return import_module(f"{__name__}.{arguments.command}").run(arguments) or 0
    except UserError as error:
        return _fail(error)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = None
        return 1
    except OSError as error:
        return _fail(kind_of(error)(explain(error)))
    except KeyboardInterrupt:
        return INTERRUPTED


def _fail(error: UserError) -> int:
    if str(error):  # empty on the ranks that leave the report to rank 0
        print(f"error: {error}", file=sys.stderr, flush=True)
    if isinstance(error, TransientError):
        return 1
    report_final_error()
    return USER_ERROR

"""The command line: arguments in, one function of the API, and its result out."""

import io
import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NoReturn

import unicoder
from unicoder.api.process import saves_on_signals
from unicoder.errors import StoppedError, TransientError, UserError
from unicoder.trainer.base import launch
from unicoder.trainer.base.address import without_secrets
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import explain, kind_of
from unicoder.trainer.cli.arguments import keywords, parse_command
from unicoder.trainer.cli.tables import describe
from unicoder.trainer.runtime.stopping import INTERRUPTED, RESUMABLE, Signals

USER_ERROR = 2


def main(argv: Sequence[str] | None = None, default_command: str | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text, on a terminal that lacks its script
        sys.stdout.reconfigure(errors="backslashreplace")
    if argv is None:  # DeepSpeed's own trackers record the command line
        argv, sys.argv[1:] = sys.argv[1:], map(without_secrets, sys.argv[1:])
    launch.own_the_process()
    launch.leave(_run(argv, default_command))


def _run(argv: Sequence[str], default_command: str | None) -> int:
    try:
        run(parse_command(argv, default_command))
    except StoppedError:
        return RESUMABLE
    except UserError as error:
        return _fail(error)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = None
        return 1
    except OSError as error:
        return _fail(kind_of(error)(explain(error)))
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def run(arguments: Namespace) -> None:
    name, given = arguments.command, keywords(arguments)
    if saves_on_signals(name, given):
        Signals().listen()  # before torch is imported, and until the process has ended
    as_json = getattr(arguments, "json", False)
    function = getattr(unicoder, name)
    if name == "predict":  # row by row, as a file may be larger than memory
        function(**given | {"out": given.get("out") or sys.stdout, "json": as_json})
        return
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # whatever a library prints
        result = function(**given)
    if not launch.is_leader():
        return
    if as_json:
        print(json.dumps(result))
        for warning in getattr(result, "warnings", []):  # which a table would have shown
            say(warning)
    elif shown := describe(name, result, given):
        print(shown)
    if name == "doctor" and result.get("failed"):
        raise UserError(result["checks"][result["failed"][0]]["text"])


def _fail(error: UserError) -> int:
    if str(error):  # empty on the ranks that leave the report to rank 0
        print(f"error: {error}", file=sys.stderr, flush=True)
    if isinstance(error, TransientError):
        return 1
    launch.report_final_error()
    return USER_ERROR

"""Parsing the command line."""

import argparse
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from unicoder.errors import UserError, suggest
from unicoder.trainer.cli.flags import COMMANDS, FLAGS, REQUIRED
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.pretrain import AdaptSettings, PretrainSettings
from unicoder.trainer.settings.run import RunSettings, described, flag
from unicoder.version import __version__


def parse_command(argv: Sequence[str], default_command: str | None = None) -> Namespace:
    """Returns the flags that were given, as text. The API owns their defaults and their checks."""
    # The deepspeed launcher puts --local_rank first; the environment says the same.
    words = [word for word in argv if not word.startswith(("--local_rank=", "--local-rank="))]
    # As launchers' habits have it, DeepSpeed's JSON may come before the command.
    if words[2:] and words[0].replace("_", "-") == "--deepspeed-config" and words[2] in COMMANDS:
        words.insert(0, words.pop(2))
    if words[:1] == ["evaluate"]:  # or a flag that takes several values would take the benchmark
        for at in [at for at in range(1, len(words)) if _is_benchmark(*words[at - 1 : at + 1])][:1]:
            words.insert(1, words.pop(at))
    if default_command and (not words or words[0].startswith("-")):
        words.insert(0, default_command)
    parser = ArgumentParser(
        "unicoder", description="Pre-train, fine-tune and use Unicoder, a multilingual encoder."
    )
    parser.add_argument("--version", action="version", version=__version__)
    chooser = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands = {
        name: chooser.add_parser(name, help=text, description=text, allow_abbrev=False)
        for name, text in COMMANDS.items()
    }
    for name, command in commands.items():
        _add_flags(command, FLAGS[name])
    _add_settings(commands["pretrain"], PretrainSettings)
    _add_settings(commands["adapt"], AdaptSettings)
    _add_settings(commands["finetune"], FinetuneSettings)
    if not words:
        parser.print_help()
        sys.exit(2)
    if not words[0].startswith("-") and words[0] not in COMMANDS:
        raise UserError(f"unknown command {words[0]}; {suggest(words[0], COMMANDS)}")

    arguments, extra = parser.parse_known_args(words)
    if extra and vars(arguments).get("second", "") is None and not extra[0].startswith("-"):
        arguments.second = extra.pop(0)  # argparse loses an optional word that follows a flag
    if extra:
        flags = commands[arguments.command]._option_string_actions
        hint = suggest(extra[0].partition("=")[0], flags)
        raise UserError(f"{arguments.command} does not take {extra[0]}; {hint}")
    return arguments


def _is_benchmark(before: str, word: str) -> bool:
    return word in ("retrieval", "alignment", "search") and before not in ("--model", "--data")


def keywords(arguments: Namespace) -> dict[str, Any]:
    """Returns the flags as the API's function takes them."""
    own = "command", "json", "deepspeed"
    return {name: value for name, value in vars(arguments).items() if name not in own}


def _add_flags(parser: ArgumentParser, flags: Mapping[str, str]) -> None:
    for usage, text in {**flags, "--json": "print only JSON on stdout"}.items():
        name, _, value = usage.partition(" ")
        options: dict[str, Any] = {"metavar": value} if value else {"action": "store_true"}
        if value.endswith("..."):
            options = {"metavar": value.rstrip("."), "nargs": "+", "action": "extend"}
        if value.startswith("["):
            options = {"metavar": value.strip("[]"), "nargs": "?"}
        if name.startswith("--"):
            options |= {"default": SUPPRESS, "required": text.endswith(REQUIRED)}
        parser.add_argument(name, help=text, **options)


def _add_settings(parser: ArgumentParser, kind: type[RunSettings]) -> None:
    """A flag that is not given stays out of the namespace, so that the files can have their say."""
    add = parser.add_argument
    add("--deepspeed_config", "--deepspeed-config", metavar="FILE", help="batch, precision, ZeRO")
    add("--deepspeed", action="store_true", help=SUPPRESS)  # habit from other DeepSpeed scripts
    titles = dict.fromkeys(field.title for _, field in kind.by_section())
    sections = {title: parser.add_argument_group(title) for title in titles}
    for name, field in kind.by_section():
        text, add = described(field).replace("%", "%%"), sections[field.title].add_argument
        if field.is_required():
            text += " (default: the preset's)" if kind is PretrainSettings else " (required)"
        if field.annotation is bool:
            add(flag(name), action=argparse.BooleanOptionalAction, default=SUPPRESS, help=text)
        else:
            add(flag(name), default=SUPPRESS, metavar="X", help=text)

"""Parses the command line, with a parser that is made from the command's function."""

import sys
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from typing import Any

import unicoder
from unicoder import COMMANDS
from unicoder.api.command import description_of, flags_of
from unicoder.api.flags import REQUIRED, Flag
from unicoder.errors import UserError, suggest
from unicoder.trainer.settings.run import flag

JSON = Flag("json", bool, "print only JSON on stdout", False)
BENCHMARKS = "retrieval", "alignment", "search"


def parse_command(argv: Sequence[str], default_command: str | None = None) -> Namespace:
    """Returns the flags that were given, as text. The API owns their defaults and their checks."""
    words = _command_first(argv, default_command)
    if not words or words[0].startswith("-"):
        overview = _overview()
        overview.parse_args(words)  # which answers --help and --version, and exits
        overview.print_help()
        sys.exit(2)
    name, *words = words
    if name not in COMMANDS:
        raise UserError(f"unknown command {name}; {suggest(name, COMMANDS)}")
    parser = _parser_of(name)
    arguments, extra = parser.parse_known_args(words, Namespace(command=name))
    if extra and vars(arguments).get("second", "") is None and not extra[0].startswith("-"):
        arguments.second = extra.pop(0)  # argparse loses an optional word that follows a flag
    if extra:
        hint = suggest(extra[0].partition("=")[0], parser._option_string_actions)
        raise UserError(f"{name} does not take {extra[0]}; {hint}")
    return arguments


def keywords(arguments: Namespace) -> dict[str, Any]:
    """Returns the flags as the API's function takes them."""
    own = "command", "json", "deepspeed"
    return {name: value for name, value in vars(arguments).items() if name not in own}


def _command_first(argv: Sequence[str], default_command: str | None) -> list[str]:
    # The deepspeed launcher puts --local_rank first; the environment says the same.
    words = [word for word in argv if not word.startswith(("--local_rank=", "--local-rank="))]
    # DeepSpeed's users are used to giving its JSON before the script's own arguments.
    if words[2:] and words[0].replace("_", "-") == "--deepspeed-config" and words[2] in COMMANDS:
        words.insert(0, words.pop(2))
    if words[:1] == ["evaluate"]:  # whose --model and --data would swallow a benchmark after them
        for at, word in enumerate(words):
            if word in BENCHMARKS and words[at - 1] not in ("--model", "--data"):
                words.insert(1, words.pop(at))
                break
    if default_command and (not words or words[0].startswith("-")):
        words.insert(0, default_command)
    return words


def _overview() -> ArgumentParser:
    parser = ArgumentParser(
        "unicoder", description="Pre-train, fine-tune and use Unicoder, a multilingual encoder."
    )
    parser.add_argument("--version", action="version", version=unicoder.__version__)
    commands = parser.add_subparsers(metavar="COMMAND")
    for name in COMMANDS:
        commands.add_parser(name, help=description_of(getattr(unicoder, name)).partition("\n")[0])
    return parser


def _parser_of(name: str) -> ArgumentParser:
    function = getattr(unicoder, name)
    description = description_of(function)
    parser = ArgumentParser(f"unicoder {name}", description=description, allow_abbrev=False)
    flags = [*(each for each in flags_of(function) if each.name != JSON.name), JSON]
    sections = dict.fromkeys(each.section for each in flags if each.section)
    groups = {section: parser.add_argument_group(section) for section in sections}
    for each in flags:
        spellings = [each.name if each.is_positional else flag(each.name)]
        if each.name == "deepspeed_config":  # as other DeepSpeed scripts have them
            spellings.insert(0, "--deepspeed_config")
            parser.add_argument("--deepspeed", action="store_true", help=SUPPRESS)
        text = each.help.replace("%", "%%")
        groups.get(each.section, parser).add_argument(*spellings, help=text, **_options(each))
    return parser


def _options(each: Flag) -> dict[str, Any]:
    """A flag that is not given stays out of the namespace, so that a recipe can set it."""
    if each.is_positional:
        return {"metavar": each.metavar, "nargs": None if each.default is REQUIRED else "?"}
    if each.is_switch:
        action = BooleanOptionalAction if each.section else "store_true"
        return {"default": SUPPRESS, "action": action}
    is_required = each.default is REQUIRED and not each.section
    options = {"default": SUPPRESS, "metavar": each.metavar, "required": is_required}
    return options | {"nargs": "+", "action": "extend"} if each.takes_several_paths else options

"""Writes docs/flags.md from the commands' definitions. `make docs` runs it."""

from collections.abc import Iterable
from pathlib import Path

import unicoder
from unicoder.api.command import description_of, flags_of
from unicoder.api.flags import Flag
from unicoder.trainer.settings.run import SECTIONS, flag

PAGE = Path(__file__).parents[1] / "docs/flags.md"
INTRODUCTION = """\
# Commands and flags

`make docs` generates this page from the code. Each flag is a keyword in [Python](api.md), with `_`
for `-`. Every command takes `--json`, to print only JSON. Flags under a bold heading are settings:
a recipe can give them, and `--no-NAME` turns one off."""


def spelling(each: Flag) -> str:
    return f"`{each.metavar if each.is_positional else flag(each.name)}`"


def table(flags: Iterable[Flag]) -> str:
    rows, section = ["|flag|meaning|", "|-|-|"], ""
    for each in flags:
        if each.section != section:
            section = each.section
            rows.append(f"|**{section}**||")
        choices = f" `{each.metavar}`" if each.metavar.startswith("{") else ""
        rows.append(f"|{spelling(each)}{choices}|{each.help}|")
    return "\n".join(rows)


def shared_flags(flags: list[Flag]) -> list[Flag]:
    """Returns the commonest form of each flag that several commands have in the same form."""
    options = [each for each in flags if not each.is_positional]
    shared: dict[tuple[str, str], Flag] = {}
    for each in sorted(options, key=options.count, reverse=True):
        if options.count(each) > 1:
            shared.setdefault((each.name, each.section), each)
    return sorted(shared.values(), key=lambda each: ("", *SECTIONS).index(each.section))


def page() -> str:
    functions = {name: getattr(unicoder, name) for name in unicoder.COMMANDS}
    shared = shared_flags([each for function in functions.values() for each in flags_of(function)])
    parts = [INTRODUCTION]
    for name, function in functions.items():
        flags = flags_of(function)
        arguments = [each.metavar for each in flags if each.is_positional]
        parts += [f"## {' '.join([name, *arguments])}", description_of(function).partition("\n")[0]]
        if own := [each for each in flags if each not in shared]:
            parts.append(table(own))
        others = [spelling(each) for each in flags if each in shared and not each.section]
        if any(each.section for each in flags):
            others.append("and all the settings")
        if others:
            parts.append(f"[Shared](#shared-flags): {', '.join(others)}.")
    return "\n\n".join([*parts, "## Shared flags", table(shared)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

"""Writes docs/flags.md from the commands' definitions. `make docs` runs it."""

from collections import Counter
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
        meaning = each.help.replace("|", "\\|")
        rows.append(f"|{spelling(each)}{choices}|{meaning}|")
    return "\n".join(rows)


def form(each: Flag) -> tuple[str, str]:
    return spelling(each), each.help


def shared_flags(flags: list[Flag]) -> dict[tuple[str, str], Flag]:
    """Returns the commonest form of each flag, and of each setting, that several commands have."""
    options = [each for each in flags if not each.is_positional]
    counts = Counter(map(form, options))
    commonest: dict[tuple[str, bool], Flag] = {}
    for each in sorted(options, key=lambda each: -counts[form(each)]):
        if counts[form(each)] > 1:
            commonest.setdefault((each.name, bool(each.section)), each)
    shared: dict[tuple[str, str], Flag] = {}
    for each in sorted(commonest.values(), key=lambda each: ("", *SECTIONS).index(each.section)):
        shared.setdefault(form(each), each)
    return shared


def page() -> str:
    functions = {name: getattr(unicoder, name) for name in unicoder.COMMANDS}
    shared = shared_flags([each for function in functions.values() for each in flags_of(function)])
    plain = [key for key, each in shared.items() if not each.section]
    parts = [INTRODUCTION]
    for name, function in functions.items():
        flags = flags_of(function)
        arguments = [each.metavar for each in flags if each.is_positional]
        parts += [f"## {' '.join([name, *arguments])}", description_of(function).partition("\n")[0]]
        if own := [each for each in flags if form(each) not in shared]:
            parts.append(table(own))
        others = [spelling(each) for each in flags if form(each) in plain]
        if any(each.section for each in flags):
            others.append("and all the settings")
        if others:
            parts.append(f"[Shared](#shared-flags): {', '.join(others)}.")
    return "\n\n".join([*parts, "## Shared flags", table(shared.values())]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

"""`unicoder download`."""

import sys
from pathlib import Path
from typing import Annotated

from unicoder.api.command import Result, command
from unicoder.api.options import Names, StrPath, names_in
from unicoder.errors import TransientError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.languages import canonical, is_tag, standard


@command
def download(
    source: Annotated[str, "paper, wikipedia, xnli, xquad, tatoeba, or an OPUS NAME[@VERSION]"],
    *,
    langs: Annotated[Names, "OPUS pairs the first with the others (default: the paper's 15)"] = (),
    out: Annotated[StrPath, "the corpus folder"] = "data/corpus",
    dry_run: Annotated[bool, "only list the files and their sizes"] = False,
    yes: Annotated[bool, "do not ask before starting"] = False,
    mirror: Annotated[str | None, "a URL: fetch https://HOST/PATH from URL/HOST/PATH"] = None,
) -> Result:
    """Fetches a public corpus or benchmark."""
    from unicoder.trainer.base.lock import exclusive
    from unicoder.trainer.download.catalogue import PAPER_LANGUAGES, downloads
    from unicoder.trainer.download.storing import store
    from unicoder.trainer.download.web import Web

    web, out = Web(mirror), Path(out)
    # A region keeps the user's letter case: OPUS has both zh_cn and zh_CN.
    tags = names_in(langs) or PAPER_LANGUAGES.split()
    languages = list(
        dict.fromkeys(
            canonical(tag)[:2] + tag[2:] if is_tag(tag) else standard(tag) for tag in tags
        )
    )
    found = downloads(source, languages, web)
    new = [each for each in found if not (out / each.place).exists()]
    files = [{"name": each.place, "size": each.size, "new": each in new} for each in found]
    result = {"out": str(out), "files": files}
    if dry_run or not new:
        return result
    say(f"{len(new)} file(s) to fetch, of {sum(each.size for each in new) / 1e6:,.1f} MB in all")
    if sys.stdin.isatty() and not yes:
        say("Each source has its own licence, and some forbid commercial use. Fetch them? [Y/n]")
        if sys.stdin.readline().strip().lower() not in ("", "y", "yes"):
            raise TransientError("nothing was fetched")
    with exclusive(out / ".download.lock", out):
        for number, each in enumerate(new, 1):
            say(f"{number} of {len(new)}: {each.url}")
            store(each, out, web)
    say(f"wrote {out}")
    return result

import sys
from argparse import Namespace

from unicoder.trainer.base.console import say, table
from unicoder.trainer.base.languages import canonical
from unicoder.trainer.base.lock import exclusive
from unicoder.trainer.download.catalogue import PAPER_LANGUAGES, downloads
from unicoder.trainer.download.storing import store
from unicoder.trainer.download.web import Web


def run(arguments: Namespace) -> int:
    web, out = Web(arguments.mirror), arguments.out
    # A region keeps the user's letter case: OPUS has both zh_cn and zh_CN.
    tags = arguments.langs or PAPER_LANGUAGES.split()
    languages = list(dict.fromkeys(canonical(tag)[:2] + tag[2:] for tag in tags))
    found = downloads(arguments.source, languages, web)
    new = [download for download in found if not (out / download.place).exists()]
    rows = [[each.place, _megabytes(each.size) if each in new else "here"] for each in found]
    total = ["to fetch", _megabytes(sum(download.size for download in new))]
    print(table([f"in {out}", "MB"], [*rows, total]), flush=True)
    if arguments.dry_run or not new:
        return 0
    if sys.stdin.isatty() and not arguments.yes:
        say("Each source has its own licence, and some forbid commercial use. Fetch them? [Y/n]")
        if sys.stdin.readline().strip().lower() not in ("", "y", "yes"):
            return 1
    with exclusive(out / ".download.lock", out):
        for number, download in enumerate(new, 1):
            say(f"{number} of {len(new)}: {download.url}")
            store(download, out, web)
    say(f"wrote {out}")
    return 0


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f}"

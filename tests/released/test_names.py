"""Every function, class and method of a release still imports, and takes the same arguments."""

import json
import pkgutil
import subprocess
import sys

import pytest

import unicoder
from tests.released.names import HERE, arguments_of
from unicoder.compat.moved import MOVED


def accepts(now, before):
    """Whether every call that suited `before` suits `now`."""
    old, new = ([word for word in words if not word.startswith("*")] for words in (before, now))
    in_place = len(old) <= len(new) and all(
        b in (a, f"{a}=…") for a, b in zip(old, new, strict=False)
    )
    kept = all(word in now or f"{word}=…" in now for word in before)
    added = [word for word in now if word not in before and not word.endswith("=…")]
    return in_place and kept and all(word.startswith("*") and " " not in word for word in added)


@pytest.mark.parametrize(
    ("now", "verdict"),
    [("a|b=…|c=…", True), ("a=…|b=…", True), ("a|b", False), ("b=…|a", False), ("a", False),
     ("a|c=…|b=…", False), ("a|b=…|*, c", False), ("x|b=…", False)],
)  # fmt: skip
def test_the_comparison_tells_a_break(now, verdict):
    assert accepts(now.split("|"), ["a", "b=…"]) == verdict


def test_this_releases_names_are_kept():
    assert (HERE / f"{unicoder.__version__}.names.json").exists(), (
        "run python -m tests.released.names"
    )


@pytest.mark.parametrize("path", sorted(HERE.glob("*.names.json")), ids=lambda path: path.name)
def test_names_and_arguments(path):
    broken = {}
    for name, before in json.loads(path.read_bytes()).items():
        try:
            now = arguments_of(pkgutil.resolve_name(name))
        except (ImportError, AttributeError) as error:
            now = [str(error)]
        if not accepts(now, before):
            broken[name] = now
    assert not broken


def test_every_row_of_the_table_leads_somewhere():
    assert all(pkgutil.resolve_name(f"unicoder.{place}") is not None for place in MOVED.values())


def test_a_program_written_for_0_1_0_runs(data, tmp_path):
    program = f"""
from contextlib import ExitStack
from unicoder.trainer import text
from unicoder.trainer.cli import pretrain
from unicoder.trainer.cli.arguments import parse
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.plan import Examples, Plan
from unicoder.trainer.files import *
from unicoder.trainer.pretrain import set_up
from unicoder.trainer.runtime.cluster import join
from unicoder.trainer.runtime.stopping import Signals
from unicoder.trainer.stored import Stored

words = "--model tiny --hidden 16 --steps 1 --batch-size 4 --eval-every 0 --data".split()
settings, file = pretrain.configure(parse([*words, {str(data)!r}], "pretrain"))
with ExitStack() as stack:
    loop = set_up(settings, file, Signals(), stack.enter_context(join(1, 600)), stack)
    assert not loop.train()
assert pretrain.run(parse([*words, {str(data)!r}, "--steps", "2"], "pretrain")) == 0
examples = Examples(Dataset({str(data)!r}), ["mlm"], ["en", "fr", "hi", "ru", "zh"], 1)
assert len(Plan(examples, 4).work(1).picks) == 4
with whole(settings.out / "width.txt") as draft:
    draft.write_text(text.one_spaced(f" {{Stored('runs/pretrain').config.hidden}} "))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert (tmp_path / "runs/pretrain/width.txt").read_text() == "16"

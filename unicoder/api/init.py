"""`unicoder init`."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unicoder.api.command import Result, StrPath, command
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import atomic_output
from unicoder.trainer.settings.loading import DEEPSPEED_OWNS, read_recipe
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run_record import FORMAT

SHIPPED = ("ds_configs/*.json", "slurm/*.sbatch", "slurm/launch.sh", "trainer/main.py")
FAST = "trainer/settings/recipes/fast.yaml"
SITE = """\
# Read by every job before it starts: modules, the environment, NCCL.
# module load cuda
# export NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME=ib0
PYTHON={python}
"""


@command
def init(folder: StrPath) -> Result:
    """Makes a folder to train from, and returns the files that it added. It replaces none."""
    folder = Path(folder)
    package = Path(__file__).parents[1]
    contents = {
        str(path.relative_to(package)): path.read_text(encoding="utf-8")
        for pattern in SHIPPED
        for path in sorted(package.glob(pattern))
    }
    contents["slurm/site.sh"] = SITE.format(python=shlex.quote(sys.executable))
    contents["recipe.yaml"] = commented_recipe(read_recipe(package / FAST))
    added = [name for name in contents if not (folder / name).exists()]
    for name, content in contents.items():
        if name not in added:
            say(f"kept {folder / name}, which was there already")
        else:
            with atomic_output(folder / name) as draft:
                draft.write_text(content, encoding="utf-8")
    say(
        f"ready: in {folder}, run `unicoder prepare CORPUS`, then "
        "`sbatch slurm/pretrain.sbatch --recipe recipe.yaml`, which starts as the recipe `fast`"
    )
    return {"folder": str(folder), "added": added}


def commented_recipe(chosen: Mapping[str, Any] | None = None) -> str:
    """Lists every setting with its help, and its `chosen` value or else its default."""
    lines = [
        "# Pass this file with --recipe. A setting left empty keeps its default.",
        f"format: {FORMAT}",
    ]
    section = None
    for name, field in PretrainSettings.by_section():
        if name not in DEEPSPEED_OWNS:
            lines += [f"\n# {field.title}"] * (field.title != section)
            section = field.title
            # What a preset, a source model or the JSON may decide is left to them.
            shown = not field.is_required() and field.default not in (None, [], {})
            shown &= name not in ("model", "language_embeddings", "batch_size")
            default = str(field.default).lower() if shown else ""
            setting = f"{name}: {(chosen or {}).get(name, default)}"
            lines.append(f"{setting:32} # {field.description}")
    return "\n".join(lines) + "\n"

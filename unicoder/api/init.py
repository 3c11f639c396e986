"""`unicoder init`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from unicoder import trainer
from unicoder.api.command import Result, command
from unicoder.api.flags import setting_flags
from unicoder.api.options import StrPath
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import atomic_output
from unicoder.trainer.settings.loading import DEEPSPEED_OWNS
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run_record import FORMAT

SHIPPED = ("ds_configs/*.json", "slurm/*.sbatch", "slurm/launch.sh", "trainer/main.py")
SITE = """\
# Read by every job before it starts: modules, the environment, NCCL.
# module load cuda
# export NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME=ib0
PYTHON={python}
"""


@command
def init(folder: Annotated[StrPath, "files that are there already are kept"]) -> Result:
    """Makes a folder to train from, with DeepSpeed configs, SLURM scripts and a recipe."""
    folder = Path(folder)
    package = Path(trainer.__file__).parents[1]
    contents = {
        str(path.relative_to(package)): path.read_text(encoding="utf-8")
        for pattern in SHIPPED
        for path in sorted(package.glob(pattern))
    }
    contents["slurm/site.sh"] = SITE.format(python=shlex.quote(sys.executable))
    contents["recipe.yaml"] = commented_recipe()
    added = [name for name in contents if not (folder / name).exists()]
    for name, content in contents.items():
        if name not in added:
            say(f"kept {folder / name}, which was there already")
        else:
            with atomic_output(folder / name) as draft:
                draft.write_text(content, encoding="utf-8")
    say(
        f"ready: in {folder}, run `unicoder prepare CORPUS`, then "
        "`sbatch slurm/pretrain.sbatch --recipe recipe.yaml`"
    )
    return {"folder": str(folder), "added": added}


def commented_recipe() -> str:
    """Lists every setting with its help. All are left empty, and so follow the defaults."""
    lines = [
        "# Pass this file with --recipe. A setting left empty keeps its default.",
        f"format: {FORMAT}",
    ]
    section = None
    for each in setting_flags(PretrainSettings):
        if each.section != section:
            section = each.section
            lines.append(f"\n# {section}")
        if each.name not in DEEPSPEED_OWNS:
            lines.append(f"{each.name + ':':28} # {each.help}")
    return "\n".join(lines) + "\n"

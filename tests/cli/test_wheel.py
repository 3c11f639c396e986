"""The wheel, installed outside the checkout. Its environment borrows our libraries, and no more."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.job import free_port
from tests.training import ROOT, flags

pytestmark = pytest.mark.xdist_group("wheel")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs a command of that environment."""
    folder = tmp_path_factory.mktemp("wheel")
    tracked = "setup.py pyproject.toml README.md LICENSE unicoder model trainer ds_configs slurm"
    (source := folder / "source").mkdir()
    subprocess.run(["cp", "-r", *tracked.split(), source], cwd=ROOT, check=True)
    assert not any(path.is_symlink() for path in source.rglob("*"))  # a zip would lose them
    # By way of the sdist, so that a file which either of the two lacks is missed.
    sdist = "from setuptools.build_meta import build_sdist; build_sdist('..')"
    subprocess.run([sys.executable, "-c", sdist], cwd=source, check=True, capture_output=True)
    shutil.rmtree(source)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    build = "wheel", "--no-deps", "--no-build-isolation", "-w", folder, *folder.glob("*.tar.gz")
    subprocess.run([*pip, *build], check=True)
    venv.create(folder / "env")
    install = "--python", folder / "env/bin/python", "install", "--no-deps", *folder.glob("*.whl")
    subprocess.run([*pip, *install], check=True)
    # A path in a .pth file has its own .pth files ignored, and with them the editable install.
    (site,) = folder.glob("env/lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    env = {**os.environ, "PYTHONPATH": "", "OMP_NUM_THREADS": "1"}

    def run(program, *words, cwd=folder):
        command = [folder / "env/bin" / program, *map(str, words)]
        return subprocess.check_output(command, cwd=cwd, env=env, text=True)

    assert str(site) in run("python", "-c", "import unicoder; print(unicoder.__file__)")
    return run


def test_the_demo_learns_to_match_sentences_and_to_label_other_languages(installed, tmp_path):
    shown = installed("unicoder", "demo", "--out", tmp_path)
    before, after = map(float, re.search(r"retrieval.* ([\d.]+) +([\d.]+) *\n", shown).groups())
    assert 50 < before < after  # the rows start near their translations
    _, masked, counted = map(float, re.search(r"mlm loss(.*)", shown)[1].split())
    assert masked < counted - 1
    assert float(re.search(r"\naverage +([\d.]+) ", shown)[1]) > 45  # chance is 33
    assert "†" not in shown
    assert f"--logdir {tmp_path}/run/tensorboard" in shown


@pytest.mark.full
def test_deepspeed_trains_from_the_folder_that_init_makes(installed, data, tmp_path):
    installed("unicoder", "init", tmp_path)
    launcher = Path(sys.executable).with_name("deepspeed"), "--master_port", free_port()
    words = flags(data, stage=Path("ds_configs/zero1.json"), steps=2)
    installed("python", *launcher, "--num_gpus", 1, "trainer/main.py", *words, cwd=tmp_path)
    assert (tmp_path / "runs/pretrain/model/model.safetensors").exists()
    assert len(list(tmp_path.glob("slurm/*.sbatch"))) == 5
    assert "/env/bin/python" in (tmp_path / "slurm/site.sh").read_text()

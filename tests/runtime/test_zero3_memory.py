import os
from functools import partial

from tests.training import train
from unicoder.model.unicoder import Unicoder


def count_what_is_held(folder):
    """At the end of the constructor, before DeepSpeed is given the model."""
    build = Unicoder.__init__

    def counting(model, *arguments):
        build(model, *arguments)
        parts = [getattr(p, "ds_tensor", p).numel() for p in model.parameters()]
        (folder / f"held-{os.environ['RANK']}").write_text(str(sum(parts)))

    Unicoder.__init__ = counting


def test_under_zero_3_no_rank_builds_the_whole_model(data, tmp_path):
    job = train(
        tmp_path / "run",
        data,
        ranks=3,
        stage=3,
        steps=1,
        eval_every=0,
        first=partial(count_what_is_held, tmp_path),
    )
    whole = int(job.log.split(" parameters")[0].split()[-1].replace(",", ""))
    held = [int(path.read_text()) for path in tmp_path.glob("held-*")]
    assert len(held) == 3
    assert max(held) < 0.36 * whole

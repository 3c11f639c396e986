from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.job import metrics
from tests.models import in_set, masked, random_segment, small_model
from tests.training import assert_same_training, refused, train
from unicoder.model.heads.contrastive import ContrastiveOptions
from unicoder.model.unicoder import TrainingPlan
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.packing import pack
from unicoder.trainer.data.plan import ExampleStreams, Plan, ShardOffsets
from unicoder.trainer.objectives import objectives_named
from unicoder.trainer.objectives.contrastive import collate
from unicoder.trainer.runtime.gradient_cache import GradientCache

CONTRASTIVE = frozenset({"contrastive"})
MIXED = {
    "objectives": "mlm,pc,contrastive",
    "shares": "contrastive=3",
    "contrastive_pairs": 3,
    "dropout": 0,
}


def pairs(*seeds):
    return [Example((random_segment(3 + x, 0, x), random_segment(4, 1, y))) for x, y in seeds]


@pytest.mark.parametrize("margin", [0, 0.3])
def test_the_loss_is_each_sentences_choice_within_its_set(margin):
    model = small_model(plan=TrainingPlan(CONTRASTIVE, contrastive=ContrastiveOptions(margin)))
    sets = [pairs((1, 1), (2, 2), (3, 3)), pairs((4, 4), (5, 5), (6, 6))]
    expected = 0
    for members in sets:
        vectors = [
            [model.encode(pack([Example((side,))]), 1).mean(0) for side in e.segments]
            for e in members
        ]
        x, y = (torch.stack(side) for side in zip(*vectors, strict=True))
        scores = 20 * (F.cosine_similarity(x[:, None], y, dim=2) - margin * torch.eye(3))
        expected += sum(
            F.cross_entropy(s, torch.arange(3), reduction="sum") for s in (scores, scores.T)
        )
    batch = pack([masked(9, 0), *in_set(sets[0], 0), *in_set(sets[1], 1)], [collate])
    assert_close(model(batch, torch.ones(3))[0], expected, atol=1e-4, rtol=1e-5)


def test_another_translation_of_the_same_sentence_is_not_a_negative():
    model = small_model(plan=TrainingPlan(CONTRASTIVE))
    sharing, different = (
        model(pack(in_set(pairs((1, 1), (x, 2))), [collate]), torch.ones(3))[0] for x in (1, 2)
    )
    assert sharing == 0 < different


def test_a_step_has_whole_sets_each_of_one_language_pair(dataset):
    examples = ExampleStreams(
        dataset, objectives_named(["mlm", "contrastive"]), dataset.manifest.languages, seed=1
    )
    steps = [Plan(examples, 50, set_size=8).ids(step) for step in range(1, 6)]
    assert {(len(batch_ids.singles), len(batch_ids.sets)) for batch_ids in steps} == {(26, 3)}
    sets = [members for batch_ids in steps for members in batch_ids.sets]
    assert [len({each_id.group for each_id in members}) for members in sets] == [1] * 15
    assert len({each_id for members in sets for each_id in members}) == 15 * 8


@pytest.fixture(scope="module")
def one_rank(data, tmp_path_factory):
    return train(tmp_path_factory.mktemp("contrastive") / "run", data, **MIXED).out


@pytest.mark.full
@pytest.mark.parametrize(
    "layout",
    [
        {"ranks": 3, "stage": 3, "micro_batch_size": 2},
        {"ranks": 2, "stage": 2, "tensor_parallel": 2},
    ],
    ids=str,
)
def test_the_ranks_do_not_change_the_training(data, one_rank, tmp_path, layout):
    assert_same_training(train(tmp_path / "run", data, **MIXED, **layout).out, one_rank)


def test_it_is_in_our_defaults_and_not_in_the_papers(reference, trained):
    assert "eval/loss/contrastive" in metrics(reference)[-1]
    assert "loss/contrastive" not in metrics(trained.out)[-1]


def test_a_batch_that_cannot_hold_the_sets_is_refused(data, tmp_path):
    flags = {"objectives": "contrastive", "contrastive_pairs": 32}
    assert "must be a multiple of 32" in refused(tmp_path / "run", data, **flags)


@pytest.mark.full
@pytest.mark.parametrize(
    "layout",
    [
        {"stage": 1, "activation_checkpointing": True},
        {"ranks": 4, "stage": 2, "tensor_parallel": 2},
    ],
    ids=str,
)
def test_sets_are_sharded_among_micro_batches(data, one_rank, tmp_path, layout):
    run = train(tmp_path / "run", data, micro_batch_size=1, **MIXED, **layout).out
    assert_same_training(run, one_rank)


@pytest.mark.full
def test_a_set_of_1024_pairs_on_three_ranks_has_one_processs_loss_and_gradient(data, tmp_path):
    settings = {"objectives": "contrastive", "contrastive_pairs": 1024, "batch_size": 1024}
    settings |= {"contrastive_margin": 0.2, "dropout": 0, "steps": 3, "eval_every": 0}
    whole = train(tmp_path / "whole", data, micro_batch_size=1024, **settings)
    sharded = train(tmp_path / "parts", data, ranks=3, stage=2, micro_batch_size=100, **settings)
    assert "in 4 micro-batch(es)" in sharded.log
    assert_same_training(sharded.out, whole.out)


def test_the_second_pass_has_the_dropout_of_the_first(monkeypatch):
    """The oracle is autograd through the whole set, with each micro-batch's seed."""
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda *_, **__: None)
    alone = SimpleNamespace(
        device=torch.device("cpu"), data_group=None, highest=lambda *n: n, watchdog=Mock()
    )
    model = small_model(dropout=0.3, plan=TrainingPlan(CONTRASTIVE)).train()
    parts = pairs((1, 1), (2, 2)), pairs((3, 3), (1, 4), (5, 5))
    batches = [pack(in_set(part), [collate]) for part in parts]
    sets = GradientCache(model, alone, batches, ShardOffsets(0, 1, 5), torch.ones(3))
    table = model.embeddings.tokens.weight
    ours = sum(
        torch.autograd.grad(model(sets.replay(batch, n), torch.ones(3))[0], table)[0]
        for n, batch in enumerate(batches)
    )
    states = torch.cat([model.encode(sets.replay(b, n), 1) for n, b in enumerate(batches)])
    lengths = [length for batch in batches for length in batch.packing.lengths]
    vectors = torch.stack([each.mean(0) for each in states.split(lengths)])
    logits = 20 * F.cosine_similarity(vectors[::2, None], vectors[1::2], dim=2)
    logits[[0, 3], [3, 0]] = -torch.inf  # these two pairs share a sentence
    loss = sum(F.cross_entropy(s, torch.arange(5), reduction="sum") for s in (logits, logits.T))
    assert_close(sets.totals[:, 0].sum().float(), loss)
    assert_close(ours, torch.autograd.grad(loss, table)[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("alternate", [False, True])
@pytest.mark.parametrize("shard", [False, True])
def test_each_rank_plans_only_its_share_of_the_one_batch(dataset, alternate, shard):
    objectives = objectives_named(["mlm", "tlm", "contrastive"])
    examples = ExampleStreams(dataset, objectives, dataset.manifest.languages, seed=1)
    plan = Plan(examples, 48, [0.7, 0.3], alternate=alternate, set_size=8, steps=8)
    for step in range(1, 9):
        whole, shares = plan.ids(step), [plan.ids(step, r, 5, shard) for r in range(5)]
        assert [each_id for share in shares for each_id in share.singles] == whole.singles
        paired = [each_id for share in shares for members in share.sets for each_id in members]
        expected = [each_id for members in whole.sets for each_id in members]
        assert paired == expected if shard else sorted(paired) == sorted(expected)

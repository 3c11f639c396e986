"""The bag-of-words loss, against its definition written out one sentence at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.models import masked, pair, random_segment, recovery, small_model
from tests.training import refused, train
from unicoder.model.heads.bag_of_words import LANGUAGE_GAIN
from unicoder.model.unicoder import TrainingPlan
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.packing import pack
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.objectives.bag_of_words import collate

SIDES = random_segment(6, 2), random_segment(3, 0)
TLM = Example(SIDES, np.array([1, 7], np.int32), np.array([8, 9], np.int32), objective="tlm")
WR, TRUE, FALSE = recovery(7, 3), pair(True), pair(False, seed=1)


def model_with_the_loss(architecture="megatron"):
    plan = TrainingPlan(TrainingPlan().heads | {"bag_of_words"})
    return small_model(architecture, config={"gist": True}, plan=plan)


def literal_loss(model):
    """The loss of TLM, WR, TRUE, FALSE and a stream, when every target has weight 1."""
    table = model.embeddings.tokens.weight

    def bag(vector, side):
        query = F.rms_norm(vector, [32]) + LANGUAGE_GAIN * model.gist.table[side.language]
        return -(table @ query + model.output_bias.detach()).log_softmax(0)[side.tokens].mean()

    def alone(side):
        return model.encode(pack([Example((side,))]), model.config.sentence_layer).mean(0)

    loss = 0
    unmasked = [side._replace(tokens=side.tokens.copy()) for side in SIDES]
    unmasked[0].tokens[1], unmasked[1].tokens[1] = TLM.target_tokens
    for (x, y), targets in ((unmasked, 2), ((*WR.segments, WR.recover_from), 7)):
        loss += targets * (bag(table[x.tokens].mean(0), y) + bag(table[y.tokens].mean(0), x)) / 2
    for example in (TRUE, FALSE):
        x, y = example.segments
        loss += (bag(alone(x), x) + bag(alone(y), y)) / 2
        loss += example.label * (bag(alone(x), y) + bag(alone(y), x))
        logits = model.pair_classifier(model.encode(pack([example], [collate]))[0])
        odds = logits[1] - logits[0] + 10 * (F.cosine_similarity(alone(x), alone(y), 0) - 0.5)
        loss += F.softplus(-odds if example.label else odds)
    return loss


@pytest.mark.parametrize("architecture", ["megatron", "modernbert"])
def test_the_gradient_is_that_of_the_definition(architecture):
    model = model_with_the_loss(architecture)
    plain, stream = small_model(architecture), masked(20, 3)
    plain.load_state_dict(model.state_dict(), strict=False)
    model(pack([WR, TRUE, stream, TLM, FALSE], [collate]), torch.ones(3))[0].backward()
    ours = {name: parameter.grad for name, parameter in model.named_parameters()}
    model.zero_grad()
    literal_loss(model).backward()
    plain(pack([WR, stream, TLM]), torch.ones(3))[0].backward()
    usual = {name: parameter.grad for name, parameter in plain.named_parameters()}
    for name, parameter in model.named_parameters():
        own = 0 if parameter.grad is None else parameter.grad
        assert_close(ours[name], own + usual.get(name, 0), atol=2e-4, rtol=1e-4, msg=name)


def test_other_labelled_examples_are_scored_as_without_it():
    model, plain = model_with_the_loss(), small_model()
    plain.load_state_dict(model.state_dict(), strict=False)
    others = [Example(SIDES[:1], label=1), Example(SIDES, label=0)]

    def loss(model, examples):
        return model(pack(examples, [collate]), torch.ones(3))[0]

    assert_close(loss(model, [*others, TRUE]), loss(plain, others) + loss(model, [TRUE]))


def test_the_first_state_sees_the_second_sentence_only_above_the_sentence_layer():
    model = model_with_the_loss()
    other = replace(TRUE, segments=(TRUE.segments[0], FALSE.segments[1]))
    (low, high), (other_low, other_high) = (
        model.encode_layers(pack([example], [collate]), [1, 2]) for example in (TRUE, other)
    )
    assert_close(low[:5], other_low[:5])
    assert not torch.allclose(high[0], other_high[0], atol=1e-3)


def test_it_is_fixed_for_a_run_and_goes_on_only_from_a_model_that_had_it(data, trained, tmp_path):
    def table(name, gist=True, **flags):
        run = train(tmp_path / name, data, steps=2, gist=gist, eval_every=0, **flags).out
        return SavedModel(str(run)).weights().get("gist.table")

    learnt, source = table("new"), {"init_from": tmp_path / "new", "model": None}
    assert learnt.abs().max() > 1e-5
    assert "another --gist" in refused(tmp_path / "new", data, steps=3, gist=False)
    assert_close(table("continued", lr=1e-7, **source), learnt, atol=1e-6, rtol=0)
    assert table("without", gist=False, **source) is None
    foreign = train(
        tmp_path / "foreign", data, steps=1, gist=True, init_from=trained.out, model=None
    )
    assert "(--gist), as the source model was not trained with it" in foreign.log
    assert "gist.table" not in SavedModel(str(foreign.out)).weights()

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.models import in_set, random_segment, small_model
from unicoder.model.heads.contrastive import ContrastiveOptions
from unicoder.model.heads.sub_batches import sub_batches
from unicoder.model.unicoder import TrainingPlan
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.data.packing import pack
from unicoder.trainer.objectives.contrastive import collate

PAIRS = [Example((random_segment(4 + n, 0, n), random_segment(9 - n, 1, 9 + n))) for n in range(4)]
PAIRS.append(Example((PAIRS[0].segments[0], PAIRS[1].segments[1])))  # so that tokens recur


def model_with(**options):
    plan = TrainingPlan(frozenset({"contrastive"}), contrastive=ContrastiveOptions(**options))
    return small_model(plan=plan)


def states_of(model, pairs):
    return [[model.encode(pack([Example((side,))]), 1) for side in p.segments] for p in pairs]


def loss(model, pairs):
    total, totals = model(pack(in_set(pairs), [collate]), torch.ones(3))
    assert_close(totals[:, 0].sum().float(), total.detach())
    return total


def literal_alignment_loss(model, pairs):
    words = [], []  # of each side: a pair's number, a token, and its state
    for number, both in enumerate(states_of(model, pairs)):
        for side, sentence, states in zip(words, pairs[number].segments, both, strict=True):
            side += [(number, *each) for each in zip(sentence.tokens, states, strict=True)][1:-1]
    x, y = (torch.stack([state for *_, state in side]) for side in words)
    scores = 15 * F.cosine_similarity((x - x.mean(0))[:, None], y - y.mean(0), dim=2)
    losses = []
    for rows, own, other in ((scores, *words), (scores.T, *words[::-1])):
        for i, (pair, *_) in enumerate(own):
            j = max((j for j, w in enumerate(other) if w[0] == pair), key=lambda j: rows[i, j])
            if i == max((k for k, w in enumerate(own) if w[0] == pair), key=lambda k: rows[k, j]):
                candidates = [k for k, w in enumerate(other) if k == j or w[1] != other[j][1]]
                losses.append(rows[i, candidates].logsumexp(0) - rows[i, j])
    return 2 * len(pairs) * torch.stack(losses).mean()


def test_the_word_alignment_loss_and_its_gradient_are_those_of_the_definition():
    plain, model = (model_with(alignment_weight=w) for w in (0, 3))
    ours, expected = (
        loss(model, PAIRS),
        loss(plain, PAIRS) + 3 * literal_alignment_loss(plain, PAIRS),
    )
    assert_close(ours, expected, atol=1e-3, rtol=1e-5)
    gradients = [
        torch.autograd.grad(each, whose.embeddings.tokens.weight)
        for each, whose in ((ours, model), (expected, plain))
    ]
    assert_close(*gradients, atol=1e-2, rtol=1e-3)


def test_sentences_with_no_words_have_no_links():
    empty = [Example((segment(0, 0, 2), pair.segments[1])) for pair in PAIRS]
    plain, model = (model_with(alignment_weight=w) for w in (0, 1))
    assert_close(loss(model, empty), loss(plain, empty))


def test_a_teacher_adds_the_divergence_from_its_similarities():
    model = model_with()
    teachers = np.random.default_rng(0).standard_normal((len(PAIRS), 32), np.float32)
    ours = torch.stack([side.mean(0) for pair in states_of(model, PAIRS) for side in pair])
    theirs, expected = torch.tensor(teachers).repeat_interleave(2, 0), loss(model, PAIRS)
    for row in range(len(ours)):
        others = [other for other in range(len(ours)) if other // 2 != row // 2]
        centred = (F.normalize(each) - F.normalize(each).mean(0) for each in (ours, theirs))
        q, p = ((10 * F.cosine_similarity(v[row], v[others])).softmax(0) for v in centred)
        expected = expected + 2 * (p * (p / q).log()).sum()
    taught = [
        replace(pair, teacher_vector=vector) for pair, vector in zip(PAIRS, teachers, strict=True)
    ]
    assert_close(loss(model, taught), expected, atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize(
    ("sets", "size", "edges"), [(2, 3, [0, 3, 6]), (2, 40, [0, 32, 40, 72, 80]), (0, 1, [0])]
)
def test_sub_batches_cover_the_sets_and_never_span_two(sets, size, edges):
    assert list(sub_batches(sets, size)) == list(map(slice, edges, edges[1:]))

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tests.models import (
    VOCABULARY,
    gradients,
    masked,
    mixed_examples,
    pair,
    random_segment,
    recovery,
    small_model,
)
from unicoder.model.config import ModelConfig
from unicoder.model.convert import to_transformers
from unicoder.model.families import FAMILIES
from unicoder.model.families.family import LANGUAGES
from unicoder.model.unicoder import TrainingPlan, Unicoder
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.packing import pack
from unicoder.trainer.settings.presets import PRESETS


def oracle(architecture):
    transformers = pytest.importorskip("transformers")
    bert = {"vocab_size": VOCABULARY, "hidden_size": 32, "num_hidden_layers": 2,
            "num_attention_heads": 4, "intermediate_size": 128, "layer_norm_eps": 1e-5}  # fmt: skip
    config = {
        "xlm": lambda: transformers.XLMConfig(
            vocab_size=VOCABULARY, emb_dim=32, n_layers=2, n_heads=4, n_langs=3
        ),
        "xlm-r": lambda: transformers.XLMRobertaConfig(
            **bert, type_vocab_size=1, max_position_embeddings=514
        ),
        "megatron": lambda: transformers.MegatronBertConfig(**bert, type_vocab_size=3),
        "bert": lambda: transformers.BertConfig(**bert | {"layer_norm_eps": 1e-12}),
        "modernbert": lambda: transformers.ModernBertConfig(
            **bert | {"intermediate_size": 96}, local_attention=10, pad_token_id=1
        ),
    }[architecture]()
    return transformers.AutoModelForMaskedLM.from_config(config).eval()


@pytest.mark.parametrize("architecture", FAMILIES)
def test_states_and_loss_are_those_of_transformers(architecture):
    ours, theirs = small_model(architecture).eval(), oracle(architecture)
    if architecture not in ("xlm", "megatron"):  # the others have no languages there
        ours.get_parameter(LANGUAGES).data.zero_()
    theirs.load_state_dict(to_transformers(ours.config, ours.state_dict()), strict=False)
    batch = pack([masked(20, 6)])
    languages = {"xlm": "langs", "megatron": "token_type_ids"}.get(architecture)
    inputs = {languages: batch.languages[None]} if languages else {}
    expected = theirs(batch.tokens[None], **inputs, output_hidden_states=True)

    for layer, states in enumerate(expected.hidden_states):
        assert_close(ours.encode(batch, layer), states[0], atol=1e-5, rtol=1e-5)
    loss = F.cross_entropy(expected.logits[0, :6], batch.words.labels)
    assert_close(ours(batch, torch.full([3], 1 / 6))[0], loss)


def test_the_paper_size_has_xlms_parameters_and_two_small_heads():
    with torch.device("meta"):
        model = Unicoder(ModelConfig(95_000, tuple("abcdefghijklmno"), *PRESETS["paper"][:4]))
    recovery_vector, pair_classifier = 3 * 1024, 2 * 1024 + 2
    assert (
        sum(p.numel() for p in model.parameters())
        == 249_071_384 + recovery_vector + pair_classifier
    )


@pytest.mark.parametrize("architecture", FAMILIES)
def test_a_packed_batch_gives_the_states_that_each_sequence_gives_alone(architecture):
    model, examples = small_model(architecture), mixed_examples()
    alone = torch.cat([model.encode(pack([example])) for example in examples])
    assert_close(model.encode(pack(examples)), alone, atol=1e-5, rtol=0)


def test_word_recovery_is_the_literal_formula():
    model, examples = small_model(), [recovery(7, 3), recovery(2, 9), recovery(1, 1)]
    tables = model.embeddings

    def embedded(segment):
        tokens = tables.tokens.weight[segment.tokens]
        return (
            tokens
            + tables.positions.weight[: len(tokens)]
            + tables.languages.weight[segment.language]
        )

    mixtures = []
    for example in examples:
        xs, ys = embedded(example.segments[0]), embedded(example.recover_from)
        for x in F.layer_norm(xs, [32]):
            joined = torch.stack([torch.cat([x, y, x * y]) for y in F.layer_norm(ys, [32])])
            mixtures.append((joined @ model.word_recovery.scorer).softmax(0) @ ys)
    batch = pack(examples)
    (expected,) = model.encoder(torch.stack(mixtures), batch.packing, [2])  # with nothing added
    assert_close(model.encode(batch), expected, atol=1e-5, rtol=0)


def test_x_reaches_the_encoder_through_the_attention_weights_alone():
    model, y = small_model(), random_segment(6)
    model.word_recovery.scorer.data[64:] = 0  # without w3, the weights do not depend on X
    first, second = (Example((random_segment(4, seed=seed),), recover_from=y) for seed in (1, 2))
    assert_close(model.encode(pack([first])), model.encode(pack([second])))


def test_the_pair_classifier_reads_the_first_state():
    model, batch = small_model(), pack([masked(3, 0), pair(True), pair(False, seed=1)])
    logits = model.pair_classifier(model.encode(batch)[[3, 12]])
    expected = F.cross_entropy(logits, torch.tensor([1, 0]))
    assert_close(model(batch, torch.full([3], 0.5))[0], expected)


def test_micro_batches_of_10_and_100_targets_give_the_gradient_of_one_with_110():
    model, examples, weights = (
        small_model(),
        [masked(20, 10), masked(120, 100)],
        torch.full([3], 1 / 110),
    )
    apart = gradients(model, [pack([example]) for example in examples], weights)
    assert_close(apart, gradients(model, [pack(examples)], weights))


@pytest.mark.parametrize("example", [masked(1, 1), masked(4, 0), pair(True), recovery(1, 1)])
def test_every_parameter_gets_a_finite_gradient_whatever_the_batch_lacks(example):
    found = gradients(small_model(), [pack([example])], torch.ones(3))
    assert all(gradient.isfinite().all() for gradient in found.values())


def test_useful_flops_of_a_token_at_the_paper_size():
    config = ModelConfig(95_000, ("aa",), *PRESETS["paper"][:4])
    assert np.round(config.flops(25600, 100 * 256**2, 3840) / 25600 / 1e9, 2) == 1.03


@pytest.mark.parametrize("architecture", FAMILIES)
def test_a_classifier_that_skips_unread_rows_has_the_gradient_of_the_whole(architecture):
    model = small_model(architecture, config={"labels": ("a", "b")}, plan=TrainingPlan(frozenset()))
    batch, trained = pack([pair(0), pair(1, 1)]), [p for p in model.parameters() if p.requires_grad]
    logits = model.classifier(model.encode(batch), batch.packing, len(batch.pairs.rows))
    whole = torch.nn.functional.cross_entropy(logits, batch.pairs.labels, reduction="sum")
    rows = []
    model.encoder.blocks[-1].feed_forward.register_forward_pre_hook(
        lambda _, x: rows.append(len(x[0]))
    )
    ours = model(batch, torch.ones(3))[0]
    assert rows == [2]
    torch.testing.assert_close(*(torch.autograd.grad(loss, trained) for loss in (ours, whole)))

"""The start of a new model, and the loss of guessing that it is measured against."""

import json
from collections import Counter
from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForMaskedLM, AutoTokenizer

import unicoder
from tests.corpora import prepared, sentences
from tests.job import metrics
from tests.models import pair
from unicoder.model.attention import rotary_cos_sin
from unicoder.model.config import ModelConfig
from unicoder.model.ops.reference import rotate
from unicoder.trainer.data.packing import pack
from unicoder.trainer.data.plan import ExampleStreams
from unicoder.trainer.evaluation.retrieval import accuracy, held_out_pairs
from unicoder.trainer.objectives import objectives_named
from unicoder.trainer.pretrain.initialisation import neighbour_biases
from unicoder.trainer.pretrain.translation_start import translation_rows


@pytest.mark.parametrize("size", [16, 32, 64, 128])
@pytest.mark.parametrize("layer", [0, 1])
def test_each_head_starts_by_attending_to_its_neighbour(size, layer):
    config = ModelConfig(10, ("aa",), "modernbert", 2, 6 * size, 6)
    bias = neighbour_biases(config)[f"encoder.blocks.{layer}.attention.qkv.bias"]
    cos_sin = rotary_cos_sin(torch.arange(256), size, config.rotary_bases[layer])
    queries, keys, _ = rotate(bias.view(1, 6, 3, size).expand(256, -1, -1, -1), cos_sin).unbind(2)
    attention = (torch.einsum("hd,jhd->hj", queries[100], keys) / size**0.5).softmax(1)
    assert (attention.argmax(1) - 100).tolist() == [-1, 1, -2, 2, -1, 1]
    assert attention.amax(1).min() > 0.2  # where an even spread gives 0.004


def test_rows_start_near_their_translations(tmp_path):
    sides = [sentences(language, 2000) for language in ("en", "ru")]
    files = {"parallel/a.en-ru.tsv": map("\t".join, zip(*sides, strict=True))}
    dataset = prepared(tmp_path, files, held_out=100)
    rows, (held_out,) = translation_rows(dataset, 64, seed=1), held_out_pairs(dataset).values()

    def retrieval(table):
        means = (
            np.stack([table[ids].mean(0) for ids in side]) for side in zip(*held_out, strict=True)
        )
        return accuracy(*means)

    assert retrieval(rows) > 90 > 10 > retrieval(torch.randn_like(rows))
    torch.testing.assert_close(rows.norm(dim=1), torch.ones(len(rows)))
    assert translation_rows(dataset, 1024, seed=1) is None  # too few tokens for so wide a table


def test_positions_run_on_through_a_pair_or_restart():
    batch = pack([pair(True), replace(pair(True), restarts=False)])
    assert batch.positions.tolist() == [*range(5), *range(4), *range(9)]


def test_the_baseline_is_bayes_rule_over_the_languages_counts(reference, dataset, cli):
    languages, mask = dataset.manifest.languages, dataset.tokenizer.specials.mask
    examples = ExampleStreams(
        dataset, objectives_named(["mlm"]), languages, 0, "held_out", rarity=0
    )
    losses, logged = {}, metrics(reference)[-1]
    for each_id in examples.first(5).singles:
        group, example = examples.groups[0][each_id.group], examples[each_id]
        blocks = (dataset.block(s, entry) for s in group.train for entry in dataset.index(s))
        counts = Counter(token for block in blocks for token in block.tokens.tolist())
        shown = example.segments[0].tokens[example.target_places]
        for seen, target in zip(shown.tolist(), example.target_tokens.tolist(), strict=True):
            joint = {
                token: (counts[token] + 0.1)
                * (0.8 if seen == mask else 0.1 / 996 + 0.1 * (seen == token))
                for token in range(5, 1001)
            }
            losses.setdefault(group.name, []).append(-log(joint[target] / sum(joint.values())))
    for language, own in losses.items():
        assert logged[f"eval/baseline/mlm/{language}"] == pytest.approx(np.mean(own))
    overall = np.concatenate(list(losses.values())).mean()
    assert logged["eval/baseline/mlm"] == pytest.approx(overall)

    assert (
        f"mlm {logged['eval/loss/mlm']:.3f} (from counts {overall:.3f})"
        in cli("inspect", reference)[1]
    )
    state = json.loads(cli("inspect", reference, "--json")[1])
    assert set(state["held_out"]["baseline"]) == {"mlm", "tlm", "xmlm"}
    events = EventAccumulator(str(reference / "tensorboard")).Reload()
    assert events.Scalars("eval/baseline/mlm")[-1].value == pytest.approx(overall)


@pytest.mark.parametrize("lang", [[], ["--lang", "en"]])
def test_one_export_serves_every_language(reference, cli, tmp_path, lang):
    assert cli("export", reference, "--out", tmp_path / "out", *lang)[0] == 0
    theirs, problems = AutoModelForMaskedLM.from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert (type(theirs).__name__, any(problems.values())) == ("ModernBertForMaskedLM", False)
    for text in ("The cat sleeps.", "Кошка спит."):
        inputs = AutoTokenizer.from_pretrained(tmp_path / "out")(text, return_tensors="pt")
        states = theirs.model(**inputs).last_hidden_state[0].mean(0).detach()
        for model in (reference, tmp_path / "out"):
            np.testing.assert_allclose(
                unicoder.load(model).embed([text], layer=2)[0], states, atol=1e-4
            )

import io
import shutil
from collections import Counter
from copy import copy
from dataclasses import replace
from itertools import chain, combinations, islice
from statistics import median

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.corpora import prepared, sentences, texts
from unicoder.errors import UserError
from unicoder.trainer.base.workers import prefetch
from unicoder.trainer.data.block import Block
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.loader import Slicing, load
from unicoder.trainer.data.order import OPEN_SHARDS, Mixture, PhasedMixture, Stream
from unicoder.trainer.data.plan import BatchIds, ExampleId, ExampleStreams, Plan, language_mixture
from unicoder.trainer.data.rank_assignment import BAND_WIDTH, RankAssigner
from unicoder.trainer.evaluation.retrieval import held_out_pairs
from unicoder.trainer.objectives import OBJECTIVES, THE_PAPERS, objectives_named
from unicoder.trainer.objectives.report import counts


def examples_of(dataset, objectives=THE_PAPERS, seed=1):
    return ExampleStreams(dataset, objectives_named(objectives), dataset.manifest.languages, seed)


def fingerprint(example):
    return b"".join(segment.tokens.tobytes() for segment in example.segments)


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=6), st.integers(0, 10**12))
def test_a_mixture_numbers_each_sources_turns_in_order_and_spreads_them(shares, start):
    mixture = Mixture(shares)
    turns = [mixture[place] for place in range(start, start + 500)]
    for source, share in enumerate(shares):
        mine = [turn for whose, turn in turns if whose == source]
        assert np.all(np.diff(mine) == 1)
        assert mine[:1] in ([], [mixture.turns_before(start)[source]])
        assert np.diff([mixture.turns_before(start + n)[source] for n in (0, 500)]) == len(mine)
        assert len(mine) == pytest.approx(500 * share / sum(shares), abs=len(shares))


@given(st.integers(1, 600), st.integers(1, 30), st.integers(1, 64))
def test_any_number_of_ranks_shares_a_batch_exactly(batch, ranks, micro):
    slicings = [Slicing(rank, ranks, micro) for rank in range(ranks)]
    assert [slot for slicing in slicings for slot in slicing.slots(batch)] == list(range(batch))
    (micro_batches,) = {slicing.micro_batches(batch) for slicing in slicings}
    longest = max(len(slicing.slots(batch)) for slicing in slicings)
    assert (micro_batches - 1) * micro < longest <= micro_batches * micro


@given(
    st.lists(st.tuples(st.floats(0.01, 100), st.floats(10, 30)), min_size=1, max_size=9),
    st.integers(0, 10**12),
    st.lists(st.integers(0, 30), min_size=1, max_size=9),
)
def test_rank_assignment_keeps_the_batch_and_the_lengths_that_each_rank_has(sources, start, sizes):
    shares, lengths = zip(*sources, strict=True)
    mixture, edges = PhasedMixture({0: Mixture(shares)}), np.cumsum([start, *sizes]).tolist()
    assigner, step = RankAssigner(mixture, lengths, 20, len(sizes)), range(start, edges[-1])
    assigned = [
        each
        for at, size in enumerate(sizes)
        for each in islice(assigner.assign(step, edges[at]), size)
    ]
    in_turn = [mixture[turn] for turn in step]
    assert sorted(assigned) == sorted(in_turn)
    for (ours, _), (plain, _) in zip(assigned, in_turn, strict=True):
        assert lengths[ours] == pytest.approx(lengths[plain], abs=20 * BAND_WIDTH + 1e-9)


@pytest.mark.parametrize("alternate", [False, True])
def test_many_ranks_build_the_one_batch_and_each_reads_few_languages(dataset, alternate):
    examples = examples_of(dataset, ["mlm", "tlm", "contrastive"])
    plan = Plan(examples, 1200, [0.3, 0], alternate=alternate, set_size=8, steps=8)
    read = [set() for _ in range(41)]
    for step in range(1, 9):
        shares = [plan.ids(step, rank, 41).singles for rank in range(41)]
        assert sorted(chain(*shares)) == sorted(plan.ids(step).singles)
        for groups, ids in zip(read, shares, strict=True):
            groups.update(each_id.group for each_id in ids if each_id.objective == 0)
    assert median(map(len, read)) <= 2 < len(examples.groups[0])


@pytest.fixture(scope="module")
def many_shards(tmp_path_factory):
    files = {f"parallel/a.en-ru.{lang}": sentences(lang, 400) for lang in ("en", "ru")}
    dataset = prepared(tmp_path_factory.mktemp("many"), files, block_tokens=40, shard_bytes=350)
    assert len(dataset.manifest.groups[0].train) > max(OPEN_SHARDS)
    return dataset


@settings(max_examples=6)
@given(st.integers(0, 2**32 - 1), st.integers(0, 10**9))
def test_an_epoch_anywhere_in_a_stream_has_each_example_once(many_shards, seed, epoch):
    stream = Stream(many_shards, many_shards.manifest.groups[0].train, "examples", 1, [seed])
    seen = [stream.locate(place)[:2] for place in range(epoch * 400, epoch * 400 + 401)]
    seen = [(block.tokens.tobytes(), number) for block, number in seen]
    assert len(set(seen[:400])) == 400
    assert seen[400] in seen[:400]


def test_three_uneven_shards_two_ranks_two_workers_each(tmp_path):
    en, ru = sentences("en", 220), sentences("ru", 220)
    files = {"parallel/a.en-ru.en": en, "parallel/a.en-ru.ru": ru}
    dataset = prepared(tmp_path, files, block_tokens=300, shard_bytes=7000)
    sizes = [shard.examples for shard in dataset.manifest.groups[0].train]
    assert len(sizes) == 3
    assert len(set(sizes)) > 1
    examples, by_step = examples_of(dataset, ["tlm"]), [[] for _ in range(40)]
    plan = Plan(examples, batch_size=11)
    for slicing in (Slicing(0, 2, 4), Slicing(1, 2, 4)):

        def slice_of(step, slicing=slicing):
            return [
                dict(texts(dataset, examples[p]))["en"]
                for p in slicing.part(plan.ids(step)).singles
            ]

        with prefetch(slice_of, range(1, 41), workers=2) as slices:
            for step, lines in zip(by_step, slices, strict=True):
                step += lines
    first, second = (np.ravel(steps).tolist() for steps in (by_step[:20], by_step[20:]))
    assert sorted(first) == sorted(second) == sorted(en)
    assert first != second


def test_a_step_depends_on_the_seed_and_its_number_and_not_on_the_history(dataset):
    def step(examples, number):
        return [
            fingerprint(examples[each_id]) for each_id in Plan(examples, 20).ids(number).singles
        ]

    used = examples_of(dataset)
    earlier = [step(used, number) for number in range(1, 30)]
    assert step(used, 30) == step(examples_of(dataset), 30) not in earlier
    assert step(used, 30) != step(examples_of(dataset, seed=2), 30)


def test_objectives_and_languages_are_drawn_equally_unless_told_otherwise(dataset):
    examples = examples_of(dataset)
    equal = Counter(each_id[:2] for each_id in Plan(examples, 500).ids(7).singles)
    assert list(equal.values()) == [20] * 25
    weighted = Counter(p.objective for p in Plan(examples, 70, shares={"tlm": 3}).ids(1).singles)
    assert weighted == {0: 10, 1: 30, 2: 10, 3: 10, 4: 10}
    alternating = Plan(examples, 8, alternate=True)
    steps = [alternating.ids(step).singles for step in range(1, 8)]
    assert [{each_id.objective for each_id in step} for step in steps] == [
        {n % 5} for n in range(7)
    ]
    assert not set(steps[0]) & set(steps[5])


@pytest.mark.parametrize(("alpha", "percent"), [(1, 9.1), (0.5, 24.0), (0, 50)])
def test_the_share_of_a_small_language_and_what_inspect_says_of_it(dataset, alpha, percent):
    large, small = OBJECTIVES["mlm"].groups(dataset.manifest)[:2]
    groups = replace(large, sentences=50_000_000), replace(small, sentences=5_000_000)
    mixture = language_mixture(groups, alpha)
    assert round(sum(mixture[place][0] for place in range(10_000)) / 100, 1) == percent
    report = counts(replace(dataset.manifest, groups=groups), alpha)
    assert round(report["shares"]["mlm"][small.name], 1) == percent


def test_no_position_is_padding(dataset):
    examples = examples_of(dataset)
    ids = Plan(examples, 64).ids(1).singles
    loaded = load(examples, BatchIds(ids, []), micro_batches=3)
    real = sum(examples[each_id].length for each_id in ids)
    assert sum(sum(batch.packing.lengths) for batch in loaded.batches) == real == loaded.cost[0]
    assert not torch.cat([batch.tokens == 1 for batch in loaded.batches]).any()


@pytest.mark.parametrize("suffix", [".tar", ".index.npy"])
@pytest.mark.parametrize("damage", ["truncated", "altered", "missing"])
def test_a_damaged_shard_is_named(data, tmp_path, suffix, damage):
    shutil.copytree(data, tmp_path / "data")
    path = tmp_path / f"data/train/mono/en-00000{suffix}"
    content = bytearray(path.read_bytes())
    content[2500 if suffix == ".tar" else -1] ^= 1
    path.write_bytes(content if damage == "altered" else path.read_bytes()[:-1])
    if damage == "missing":
        path.unlink()
    examples = examples_of(Dataset(str(tmp_path / "data")), ["mlm"])
    with pytest.raises(UserError, match=rf"en-00000{suffix} is .*{damage}"):
        load(examples, Plan(examples, 200).ids(1), 1)


@given(st.lists(st.integers(0, 40), min_size=4, max_size=4))
def test_a_block_is_read_as_numpy_reads_it(sizes):
    rng = np.random.default_rng(sizes)
    shapes = *sizes[:3], (sizes[3], 2)
    content = Block(*(rng.integers(2**31, size=s, dtype=np.int32) for s in shapes)).to_bytes()
    for name, expected in np.load(io.BytesIO(content)).items():
        np.testing.assert_array_equal(
            getattr(Block.from_bytes(content), name), expected, strict=True
        )


def test_a_language_is_drawn_as_many_times_more_as_its_share(dataset):
    examples = ExampleStreams(
        dataset, objectives_named(["mlm", "tlm"]), dataset.manifest.languages, 1
    )
    plan = Plan(examples, 100, language_shares={"hin": 3})
    for objective, groups in enumerate(examples.groups):
        counts = plan.places_drawn(objective, 40)
        expected = [3 if "hi" in group.languages else 1 for group in groups]
        assert [count / min(counts) for count in counts] == pytest.approx(expected, rel=0.02)


def test_evaluation_of_every_pair_of_100_languages_is_bounded_and_misses_no_language(dataset):
    model = next(g for g in dataset.manifest.groups if g.kind == "parallel" and g.held_out)
    names = [f"l{number:02}" for number in range(100)]
    groups = [replace(model, languages=pair) for pair in combinations(names, 2)]
    large = copy(dataset)
    large.manifest = replace(dataset.manifest, languages=tuple(names), groups=tuple(groups))
    objectives = objectives_named(["tlm", "contrastive"])
    batch_ids = ExampleStreams(large, objectives, names, 0, "held_out").first(256, 2)
    assert (len(batch_ids.singles), len(batch_ids.sets)) == (256, 128)
    assert {
        name for each_id in batch_ids.singles for name in groups[each_id.group].languages
    } == set(names)
    assert len(held_out_pairs(large, 2, validation_only=True)) == 128


def test_a_pair_is_the_shortest_of_several_and_a_stream_is_not(dataset, monkeypatch):
    objectives, languages = objectives_named(["mlm", "tlm"]), dataset.manifest.languages
    every, chosen = (
        ExampleStreams(dataset, objectives, languages, 1, shortest_of=n) for n in (1, 3)
    )

    def lengths(streams, objective, count):
        return [streams[ExampleId(objective, 0, place)].length for place in range(count)]

    threes = np.reshape(lengths(every, 1, 60), (20, 3))
    monkeypatch.setattr("unicoder.trainer.data.plan.SHORT_ENOUGH", 0)
    assert lengths(chosen, 1, 20) == threes.min(1).tolist() != threes[:, 0].tolist()
    monkeypatch.setattr("unicoder.trainer.data.plan.SHORT_ENOUGH", threes.max())
    assert lengths(chosen, 1, 20) == threes[:, 0].tolist()
    streams = (each[ExampleId(0, 0, 1)].segments[0].tokens for each in (every, chosen))
    assert np.array_equal(*streams)

"""Each objective against its definition, on a corpus whose sentences can be recognised."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from tests.corpora import epoch, prepared, restored, sentences, texts
from unicoder.trainer.data.packing import pack

START, END = 0, 2
EN, RU = (sentences(language, 1500) for language in ("en", "ru"))
LONG = {language: sentences(language, 1, seed=5, words=(400, 401))[0] for language in ("en", "ru")}
DOCUMENT = {language: sentences(language, 100, seed=1) for language in ("en", "ru")}
MONO = sentences("en", 1500, seed=2)  # one document of over 10,000 tokens


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    files = {"mono/en/a": MONO, "parallel/a.en-ru.en": EN, "parallel/a.en-ru.ru": RU}
    files |= {
        f"documents/a.en-ru.{lang}": [*lines, "", *lines[:3]] for lang, lines in DOCUMENT.items()
    }
    return prepared(tmp_path_factory.mktemp("objectives"), files, block_tokens=8000)


def test_mlm_streams_hold_every_token_once(dataset):
    streams = [restored(example)[0] for example in epoch(dataset, "mlm")]
    expected = [token for ids in dataset.tokenizer.encode(MONO) for token in ids]
    assert len(expected) > 10_000
    assert Counter(t for stream in streams for t in stream[stream > 4]) == Counter(expected)
    assert {stream[0] for stream in streams} == {START}
    assert sum(len(stream) != 256 for stream in streams) <= 2  # the end of each block
    assert max(map(len, streams)) == 256


def test_mlm_joins_neighbouring_sentences_and_counts_positions_through_them(dataset):
    example = epoch(dataset, "mlm")[0]
    assert dataset.tokenizer.decode(restored(example)[0][1:]) in " </s> ".join(["", *MONO, ""])
    assert pack([example]).positions.tolist() == list(range(example.length))


def test_tlm_holds_each_pair_once_in_either_order(dataset):
    seen = [texts(dataset, example) for example in epoch(dataset, "tlm")]
    assert sorted(map(sorted, seen)) == sorted(
        [("en", x), ("ru", y)] for x, y in zip(EN, RU, strict=True)
    )
    assert np.mean([first[0] == "en" for first, _ in seen]) == pytest.approx(0.5, abs=0.04)


def test_tlm_restarts_positions_switches_language_and_masks_both_sides(dataset):
    examples = epoch(dataset, "tlm")
    on_first = []
    for example in examples[:300]:
        (x, y), batch = restored(example), pack([example])
        assert [x[0], x[-1], y[0], y[-1]] == [START, END, END, END]
        assert batch.positions.tolist() == [*range(len(x)), *range(len(y))]
        first = int(texts(dataset, example)[0][1][0] in "абвгдежз")
        assert batch.languages.tolist() == [first] * len(x) + [1 - first] * len(y)
        on_first += list(example.target_places < len(x))
    assert np.mean(on_first) == pytest.approx(0.5, abs=0.06)


def test_wr_predicts_every_token_of_each_pair_in_both_directions(dataset):
    decode, seen = dataset.tokenizer.decode, []
    for example in epoch(dataset, "wr"):
        (x,), y = example.segments, example.recover_from
        assert example.target_places.tolist() == list(range(len(x.tokens)))
        assert example.target_tokens.tolist() == x.tokens.tolist()
        seen.append((x.language, decode(x.tokens), y.language, decode(y.tokens)))
    assert pack([example]).positions.tolist() == [*range(len(x.tokens)), *range(len(y.tokens))]
    pairs = list(zip(EN, RU, strict=True))
    assert sorted(seen) == sorted(
        [(0, x, 1, y) for x, y in pairs] + [(1, y, 0, x) for x, y in pairs]
    )


@pytest.fixture(scope="module")
def paraphrases(dataset):
    return [(dict(texts(dataset, e)), e) for e in epoch(dataset, "pc")]


def test_pc_labels_are_true_and_half_are_negative(paraphrases):
    translation = dict(zip(EN, RU, strict=True))
    assert len(paraphrases) > 2 * 0.95 * len(EN)
    assert np.mean([example.label for _, example in paraphrases]) == 0.5
    for sides, example in paraphrases:
        assert example.label == (translation[sides["en"]] == sides["ru"])


def test_pc_layout(paraphrases):
    example = paraphrases[0][1]
    (x, y), batch = example.segments, pack([example])
    assert [x.tokens[0], x.tokens[-1], y.tokens[-1]] == [START, END, END]
    assert y.tokens[0] > 4
    assert x.language != y.language
    assert batch.positions.tolist() == [*range(len(x.tokens)), *range(len(y.tokens))]
    assert (batch.pairs.rows.tolist(), len(batch.words.rows)) == ([0], 0)


def test_neither_recurrence_nor_length_nor_order_gives_a_pc_label_away(paraphrases):
    by_label = [[entry for entry in paraphrases if entry[1].label == label] for label in (0, 1)]
    for language in ("en", "ru"):
        negative, positive = (Counter(sides[language] for sides, _ in part) for part in by_label)
        assert negative == positive
    for cue in (
        lambda x, y: abs(len(x.tokens) - len(y.tokens)),
        lambda x, y: x.language,
    ):
        negative, positive = (np.mean([cue(*e.segments) for _, e in part]) for part in by_label)
        assert negative == pytest.approx(positive, abs=0.1)


def test_mined_negatives_are_much_harder_for_the_dan_than_random_ones(dataset, paraphrases):
    (scores,) = (group.dan for group in dataset.manifest.groups if group.dan)
    assert scores.translation > scores.mined_negative > scores.random_negative + 0.2
    # And by a measure that owes nothing to the DAN: words shared with the true translation.
    translation = dict(zip(EN, RU, strict=True))
    true, mined = zip(
        *((translation[s["en"]], s["ru"]) for s, e in paraphrases if not e.label),
        strict=True,
    )

    def shared_words(others):
        return np.mean(
            [len({*a.split()} & {*b.split()}) for a, b in zip(true, others, strict=True)]
        )

    assert shared_words(mined) > 2 * shared_words(mined[1:] + mined[:1])


def test_a_copy_or_another_listed_translation_is_never_a_negative(tmp_path):
    en, ru = (sentences(language, 40, words=(5, 6)) for language in ("en", "ru"))
    listed = {*zip(en, ru, strict=True), *zip(en, ru[1:] + ru[:1], strict=True)}
    sides = [[pair[side] for pair in sorted(listed)] * 2 for side in (0, 1)]
    files = {"parallel/a.en-ru.en": sides[0], "parallel/a.en-ru.ru": sides[1]}
    dataset = prepared(tmp_path, files, keep=("duplicates",))
    negatives = [dict(texts(dataset, e)) for e in epoch(dataset, "pc") if not e.label]
    assert len(negatives) > 100
    assert not listed & {(sides["en"], sides["ru"]) for sides in negatives}


def test_xmlm_alternates_languages_through_the_document(dataset):
    row_of = {line: row for lines in DOCUMENT.values() for row, line in enumerate(lines)}
    examples, leads = epoch(dataset, "xmlm"), set()
    for example in examples:
        sides, parts = texts(dataset, example), restored(example)
        assert all(a[0] != b[0] for a, b in pairwise(sides))
        assert all(part[-1] == END for part in parts[:-1])
        assert pack([example]).positions.tolist() == [p for part in parts for p in range(len(part))]
        whole = sides[1:-1]  # the first and last may be cut
        rows = [row_of[text] for _, text in whole]
        assert rows == list(range(rows[0], rows[0] + len(rows))) if rows else True
        assert all(text == DOCUMENT[language][row_of[text]] for language, text in whole)
        leads |= {(language, row_of[text] % 2) for language, text in whole}
        assert len(example.target_places) > 0
    assert len(leads) == 4  # either language leads
    assert max(example.length for example in examples) == 256


def test_xmlm_loses_no_token_of_a_long_document(dataset):
    seen = Counter(t for e in epoch(dataset, "xmlm") for t in np.concatenate(restored(e)) if t > 4)
    lines = [line for side in DOCUMENT.values() for line in side + side[:3]]
    assert seen == Counter(token for ids in dataset.tokenizer.encode(lines) for token in ids)


@pytest.mark.parametrize("objective", ["tlm", "wr", "pc"])
def test_pairs_are_cut_at_128_a_side(tmp_path, objective):
    files = {f"parallel/a.en-ru.{lang}": [LONG[lang], LONG[lang][4:]] for lang in LONG}
    for example in epoch(prepared(tmp_path, files), objective):
        sides = [*example.segments, *filter(None, [example.recover_from])]
        assert [len(side.tokens) for side in sides] == [128, 128]

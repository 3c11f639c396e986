"""Random data, in any form, name and separator, comes back as it was, or is refused."""

import gzip
from collections import Counter
from xml.sax.saxutils import escape

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.corpora import write
from tests.formats.savers import GRIDS, RECORDS, bars, objects, tmx, xliff
from tests.labelled import read_labelled
from unicoder import UserError
from unicoder.trainer.formats.labelled_sets import Key
from unicoder.trainer.formats.output import write_records
from unicoder.trainer.formats.sources import find_sources
from unicoder.trainer.formats.tables import open_table

SPELLINGS = {
    "en": ["en", "EN", "eng", "eng_Latn", "English"],
    "fr": ["fr", "fra", "fre", "french"],
    "pt-BR": ["pt-BR", "pt_BR"],
    "sw": ["sw", "swh_Latn", "Swahili"],
    "zh-Hant": ["zh_Hant", "zho_Hant"],
}
WORDS = ["go", "text", "Well,", "a,b", "x;", "1;2", "|", '"Yes"', '"', "l'été", "<b>", "&",
         "漢", "7", "=A1", "🙂"]  # fmt: skip
TEXT = st.lists(st.sampled_from(WORDS), max_size=3).flatmap(
    lambda words: st.permutations([*words, "word"]).map(" ".join)
)
SAVED = st.sampled_from(
    [
        ("", str.encode),
        ("", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
        (".gz", lambda text: gzip.compress(text.encode())),
    ]
)


SIDES = [
    ("", "\n".join),
    (".sgm", lambda texts: "\n".join(f'<seg id="1">{escape(text)}</seg>' for text in texts)),
]


def saved(draw, name, content):
    suffix, encode = draw(SAVED) if isinstance(content, str) else ("", bytes)
    return {name + suffix: encode(content)}


@st.composite
def corpora(draw):
    """Files, and the rows that they hold under the two tags in alphabetical order."""
    tags = draw(st.permutations(list(SPELLINGS)))[:2]
    a, b = names = [draw(st.sampled_from(SPELLINGS[tag])) for tag in tags]
    rows = draw(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5))
    stem = draw(st.sampled_from(["news.{}-{}", "talks-{}-{}-train", "{}-{}/part", "{}-to-{}"]))
    told_by, files = draw(st.sampled_from(["name", "header", "sides"])), {}
    if told_by == "name":
        suffix, save = draw(st.sampled_from([*GRIDS, (".txt", bars)]))
        files = saved(draw, stem.format(a, b) + suffix, save(None, rows))
    elif told_by == "header":
        suffix, save = draw(st.sampled_from([*GRIDS, *RECORDS, (".tmx", tmx), (".xlf", xliff)]))
        name = draw(st.sampled_from(["any", stem.format(a, b), stem.format(b, a)]))
        files = saved(draw, name + suffix, save(names, rows))
    else:
        suffix, save = draw(st.sampled_from(SIDES))
        name = draw(st.sampled_from([f"news.{a}-{b}.{{}}", "train.{}", "dev_{}"]))
        for side, texts in zip(names, zip(*rows, strict=True), strict=True):
            files |= saved(draw, name.format(side) + suffix, save(texts))
    return files, tuple(sorted(tags)), [row[:: 1 if tags[0] < tags[1] else -1] for row in rows]


@settings(max_examples=120)
@given(corpora())
def test_a_corpus(tmp_path_factory, corpus):
    files, tags, rows = corpus
    folder = tmp_path_factory.mktemp("corpus")
    write(folder / "parallel", files)
    try:
        sources = [source for source in find_sources(folder).sources if source.kind == "parallel"]
        found = [(source.languages, list(source.rows(Counter()))) for source in sources]
    except UserError:
        assert any(".csv" in name for name in files), "only a CSV's separator can be in doubt"
    else:
        assert found == [(tags, rows)]


@settings(max_examples=50)
@given(st.data())
def test_a_labelled_set(tmp_path_factory, data):
    draw, files, expected = data.draw, {}, {}
    scheme = draw(
        st.sampled_from(["{0}.{1}", "{1}/{0}", "{1}_reviews_{0}", "{0}/{1}", "{0}-{1}-v2"])
    )
    for split, tag in zip(("train", "test"), draw(st.permutations(list(SPELLINGS))), strict=False):
        texts = draw(st.lists(TEXT, min_size=2, max_size=5))
        expected[Key(split, tag)] = rows = [(t, "ab"[at % 2]) for at, t in enumerate(texts)]
        suffix, save = draw(st.sampled_from([*GRIDS, *RECORDS]))
        name = scheme.format(split, draw(st.sampled_from(SPELLINGS[tag])))
        files |= saved(draw, name + suffix, save(["Text", "label"], rows))
    folder = write(tmp_path_factory.mktemp("labels"), files)
    sets = read_labelled(folder, say=lambda _: None).sets
    assert {key: [(item.first, item.label) for item in sets[key]] for key in sets} == expected


@given(
    st.lists(st.tuples(TEXT, TEXT), max_size=4),
    st.sampled_from([".csv", ".tsv", ".json", ".jsonl"]),
)
def test_what_is_written_reads_back(tmp_path_factory, rows, suffix):
    path, records = tmp_path_factory.mktemp("out") / f"a{suffix}", objects("xy", rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        write_records(file, suffix, {"x": "X", "y": "Y"}, records)
    assert [record for _, record in open_table(path, ["x", "y"].__eq__)] == records

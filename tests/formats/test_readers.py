import bz2
import gzip
import json
import lzma
from collections import Counter
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corpora import parquet, write, zipped
from unicoder import UserError
from unicoder.trainer.corpus.cleaning import Cleaning, passages
from unicoder.trainer.formats.sources import find_sources
from unicoder.trainer.formats.text import MAX_LINE, zstd

PAIRS = [('"Yes", she said', "« Oui »"), ("Salt & pepper", "Sel & poivre"), ("No", "Non")]
EN, FR = map(list, zip(*PAIRS, strict=True))
ARTICLE = ["AT&T says that 1 < 2.", "It is big."]
WIKI = ['<doc id="1" url="https://en.wikipedia.org/wiki?curid=1" title="AT&amp;T">', "AT&T", "",
        ARTICLE[0], "", ARTICLE[1], "</doc>"]  # fmt: skip


def tmx(pairs, prologue='<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE tmx SYSTEM "t.dtd">'):
    units = (
        f'<tu><note>no</note><tuv xml:lang="EN-US"><seg><bpt>&lt;b></bpt>{escape(first)}'
        f'</seg></tuv>\n<tuv lang="fr"><seg><hi>{escape(second)}</hi></seg></tuv></tu>'
        for first, second in pairs
    )
    return [prologue, '<tmx version="1.4"><body>', *units, "</body></tmx>"]


def read(folder, files):
    """The passages of each kind and languages."""
    return {
        (source.kind, *source.languages): [
            [row for row, _ in passage]
            for passage in passages(source, source.rows(Counter()), Cleaning(), Counter())
        ]
        for source in find_sources(write(folder, files)).sources
    }


CSV = ['"""Yes"", she said",« Oui »', "Salt & pepper,Sel & poivre", "No,Non"]
PAIR_FILES = {
    "a.en-fr.tmx": tmx(PAIRS),
    "a.en-fr.tsv": ["\t".join(pair) for pair in PAIRS],
    "a.fr-en.txt": ["My glossary", "", *("\t".join(pair[::-1]) for pair in PAIRS)],
    "a.en-fr.csv": CSV,
    "a.csv": ["Glossary,,", "ID,English,Français", *(f"{n},{row}" for n, row in enumerate(CSV))],
    "b.csv": [
        "sep=;",
        "FR;EN",
        ";",
        *(f'{b};"{a.replace(chr(34), 2 * chr(34))}"' for a, b in PAIRS),
    ],
    "c.csv": [
        "Source Lang,targetLang,source_string,targetString",
        *(f"en,fr,{row}" for row in CSV),
    ],
    "d.en-fr.dev-set.tsv": ["fra_text\tEnglish text", *(f"{b}\t{a}" for a, b in PAIRS)],
    "e.en-fr.tsv": [f"{a}\t{b}\t" for a, b in PAIRS],
    "a.jsonl": [json.dumps({"translation": {"fr": b, "en": a}}) for a, b in PAIRS],
    "en-fr/train.jsonl": [json.dumps({"src": a, "tgt": b}) for a, b in PAIRS],
}
SAVED = {
    "": str.encode,
    ".gz": lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")),
    ".XZ": lambda text: lzma.compress(text.encode("utf-8-sig")),
    ".bz2": lambda text: bz2.compress(text.encode()),
    ".zst": lambda text: zstd.compress(text[:9].encode()) + zstd.compress(text[9:].encode()),
}


@pytest.mark.parametrize("suffix", SAVED)
@pytest.mark.parametrize("name", PAIR_FILES)
def test_every_form_of_pairs_however_it_is_saved(tmp_path, name, suffix):
    files = {f"parallel/{name}{suffix}": SAVED[suffix]("\n".join(PAIR_FILES[name]))}
    assert read(tmp_path, files) == {("parallel", "en", "fr"): [[pair] for pair in PAIRS]}


def test_parquet_and_zips(tmp_path):
    table = parquet([{"translation": {"en": a, "fr": b}} for a, b in PAIRS])
    memory = zipped({"inner/all.en-fr.tmx": tmx(PAIRS)})
    for number, content in enumerate([table, gzip.compress(table), memory, gzip.compress(memory)]):
        found = read(tmp_path / str(number), {"any.name": content})
        assert found == {("parallel", "en", "fr"): [[pair] for pair in PAIRS]}


@pytest.mark.parametrize("is_zipped", [False, True])
def test_opus_ids_make_documents_of_the_pairs(tmp_path, is_zipped):
    ids = [
        f"en/{document}.xml.gz\tfr/{document}.xml.gz\t{n}\t{n}" for n, document in enumerate("112")
    ]
    files = {"A.en-fr.en": EN, "A.en-fr.fr": FR, "A.en-fr.ids": ids}
    assert read(tmp_path, {"a.zip": zipped(files)} if is_zipped else files) == {
        ("parallel", "en", "fr"): [[pair] for pair in PAIRS],
        ("documents", "en", "fr"): [PAIRS[:2], PAIRS[2:]],
    }


@pytest.mark.parametrize(
    "files",
    [
        {"wiki_00": WIKI * 2},
        {"mono/en/AA/wiki_00": WIKI, "mono/en/AA/wiki_01": WIKI},
        {
            "wiki.en.jsonl": [
                json.dumps({"revid": 1, "title": "T", "text": escape("\n".join(["T", *ARTICLE]))})
            ]
            * 2
        },
        {"mono/en/a.parquet": parquet([{"title": "T", "text": " ".join(ARTICLE)}] * 2)},
        {"mono/en/a.csv": ["id,Text", *[f'1,"{" ".join(ARTICLE)}"'] * 2]},
        {"AA/wiki_00": WIKI, "AA/wiki_01": WIKI},
        {"mono/AB/wiki_00": WIKI * 2},
        {"mono/English/a.csv": ["text", *['"' + "\n".join(ARTICLE) + '"'] * 2]},
        {"a.en.jsonl": [json.dumps({"id": 1, "ts": 17, "text": " ".join(ARTICLE)})] * 2},
        {"mono/cc100/en.txt": [*ARTICLE, "", *ARTICLE]},
        {"mono/en/news-sentences.txt": [f"1\t{ARTICLE[0]}", f"2\t{ARTICLE[1]}", ""] * 2},
        {"cc100.en.txt": [" ".join(ARTICLE), "", *ARTICLE]},
    ],
)
def test_every_form_of_text_gives_sentences_with_no_title_and_is_not_read_as_xml(tmp_path, files):
    assert read(tmp_path, files) == {("mono", "en"): [[(line,) for line in ARTICLE]] * 2}


def test_a_number_that_opens_only_some_lines_is_text(tmp_path):
    found = read(tmp_path, {"mono/en/a.txt": ["1984\twas a cold year.", "So was the next."]})
    assert found == {("mono", "en"): [[("1984 was a cold year.",), ("So was the next.",)]]}


def test_numbered_lines_lose_their_numbers_under_a_title_too(tmp_path):
    found = read(tmp_path, {"mono/en/a.txt": ["News", "", "1\tIt was cold.", "2\tIt snowed."]})
    assert found["mono", "en"][-1] == [("It was cold.",), ("It snowed.",)]


@pytest.mark.parametrize("name", ["en-fr/train.{}", "a.en-fr.{}.txt", "corpus_en-fr.{}"])
def test_other_ways_to_name_aligned_files(tmp_path, name):
    files = {f"parallel/{name.format('en')}": EN, f"parallel/{name.format('fr')}": FR}
    assert read(tmp_path, files) == {("parallel", "en", "fr"): [[pair] for pair in PAIRS]}


@pytest.mark.parametrize(
    ("name", "lines", "expected"),
    [
        ("a.csv", ["ID,English,Cebuano", "q1,Yes,Oo"], ["ceb en"]),
        ("a.csv", ["en,fr,id", "Yes,Oui,Ya"], ["en fr", "en id"]),
        (
            "a.jsonl",
            ['{"de": "Ja", "en": "Yes"}', '{"fr": "Oui", "en": "Yes"}'],
            ["de en", "en fr"],
        ),
    ],
)
def test_the_pairs_of_a_file_are_those_that_its_records_hold(tmp_path, name, lines, expected):
    assert [" ".join(key[1:]) for key in read(tmp_path, {name: lines})] == expected


BOMB = '<!DOCTYPE tmx [<!ENTITY a "ha"><!ENTITY b "&a;&a;&a;&a;&a;&a;&a;&a;">]>'
LONG = [f"{number} a line of text" for number in range(50_000)]
BAD = {
    r"a.tmx, line 1: it declares an entity": {"a.tmx": tmx(PAIRS, BOMB)},
    r"a.tmx, line \d+: truncated or broken XML": {"a.tmx": tmx(PAIRS)[:-1]},
    r"a.tmx, line 5: .*--encoding": {"a.tmx": "\n".join(tmx(PAIRS)).encode("latin-1")},
    r"nested over 100 deep": {"a.tmx": ["<tmx>" + "<a>" * 200]},
    r"a unit of over": {"a.tmx": ['<tmx a="' + "a" * 9 * MAX_LINE]},
    r"a.zip: the archive is truncated": {"a.zip": zipped({"a.en.txt": LONG})[:-99]},
    r"a.zst: the archive is truncated": {
        "mono/en/a.zst": zstd.compress("\n".join(LONG).encode())[:-99]
    },
    r"a.gz, line 2: longer than": {"mono/en/a.gz": gzip.compress(b"a\n" + b"a" * 20 * MAX_LINE)},
    r"line 1: longer than": {"mono/en/a": [json.dumps({"text": "a" * 2 * MAX_LINE})]},
    r"line 2: expected a `text`": {"mono/en/a": ['{"text": "a"}', '{"body": "b"}']},
    r"csv: the columns named for": {"a.en-fr.csv": ["en,fr,Stop,Halte", "en,fr,Yes,Oui"]},
    r"line 1: 3 cells": {"a.en-fr.csv": ["Hello, John,Bonjour", *CSV]},
    r"line 4: 3 cells": {"a.en-fr.tsv": [*PAIR_FILES["a.en-fr.tsv"], "a\tb\tc"]},
    r"ids, line 2: it must have a line": {
        "a.en-fr.en": EN,
        "a.en-fr.fr": FR,
        "a.en-fr.ids": ["a b"],
    },
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_is_named_with_the_place(tmp_path, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, BAD[message])


def test_each_file_that_is_not_used_is_listed(tmp_path):
    files = {
        "notes.txt": EN,
        "clean.pl": ["#!/usr/bin/perl"],
        "mono/en/a.html": ["<!DOCTYPE html>", "<p>Go.</p>"],
        "mono/en/a.csv": ["id,body", "1,a"],
        "parallel/a.tsv": ["one\ttwo"],
        "parallel/a.ods": b"PK\3\4",
        "mono/en/a.tmx": tmx(PAIRS),
        "parallel/b.zip": zipped({"LICENSE": EN}),
    }
    found = find_sources(write(tmp_path, files))
    assert (found.sources, len(found.unused)) == ([], len(files))


TEXT = st.text("ab <>&\"'é漢", min_size=1).map(lambda text: " ".join(text.split()))


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4))
def test_any_text_survives_tmx(tmp_path_factory, pairs):
    folder = write(tmp_path_factory.mktemp("tmx"), {"a.en-fr.tmx": tmx(pairs)})
    assert list(find_sources(folder).sources[0].rows(Counter())) == pairs

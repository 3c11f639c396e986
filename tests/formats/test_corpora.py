"""Corpora as people bring them: each is read rightly, or with a warning, or not without a word."""

import gzip
import io
import json
import re
import zipfile
from collections import Counter

import pytest

from tests.corpora import sentences, workbook, write, zipped
from tests.prose import DE, EN, FR, ID, PAIRS, RU, ZH, table
from unicoder import UserError
from unicoder.trainer.formats.listing import corpus_listing, reading_of
from unicoder.trainer.formats.sources import find_sources
from unicoder.trainer.formats.text import Hints

EN_FR = {"parallel en fr": PAIRS}
IDS = [f"seg {number} title" for number in range(4)]


@pytest.fixture
def read(tmp_path):
    """Returns the rows by kind and languages, and keeps what was said and what was dropped."""

    def run(files, corpus="", **options):
        found, rows = find_sources(write(tmp_path, files) / corpus, **options), {}
        run.said = "\n".join(corpus_listing(found, map(reading_of, found.sources)))
        run.dropped = Counter()
        for source in found.sources:
            key = " ".join([source.kind, *source.languages])
            rows.setdefault(key, []).extend(source.rows(run.dropped))
        return rows

    return run


def tabbed(*columns):
    return table(None, *columns, separator="\t")


def sgml(texts):
    segments = [f'<seg id="{number}">{text}</seg>' for number, text in enumerate(texts, 1)]
    return ['<srcset setid="news" srclang="any">', '<doc docid="a" origlang="de">', "<p>",
            *segments[:2], "</p>", "</doc>", '<DOC docid="b">', *segments[2:], "</DOC>",
            "</srcset>"]  # fmt: skip


def tmx(*units, declared="UTF-8"):
    def unit(texts):
        sides = (f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in texts.items())
        return f"<tu>{''.join(sides)}</tu>"

    start = f'<?xml version="1.0" encoding="{declared}"?><tmx><body>'
    return "\n".join([start, *map(unit, units), "</body></tmx>"]).encode(declared)


XLIFF_1 = [
    '<xliff version="1.2"><file source-language="en" target-language="fr"><body>',
    *(f"<trans-unit><source><g>{a}</g></source><target>{b}</target><note>No</note>"
      "<alt-trans><source>No</source><target>Non</target></alt-trans></trans-unit>"
      for a, b in PAIRS),
    "</body></file></xliff>",
]  # fmt: skip
XLIFF_2 = [
    '<?xml version="1.0"?><xliff version="2.0" srcLang="en" trgLang="fr"><file><unit>',
    *(f"<segment><source>{a}</source><target><pc>{b}</pc></target></segment>"
      "<ignorable><source> </source></ignorable>" for a, b in PAIRS),
    "</unit></file></xliff>",
]  # fmt: skip
RIGHT = {
    "t.en-fr.csv": table("French (France),English (US)", FR, EN),
    "u.en-fr.csv": table("Français;Anglais", FR, EN, separator=";"),
    "ids.csv": table("id,en,fr", IDS, EN, FR),
    "keys.csv": table("No,en,fr,ID", range(4), EN, FR, ["open menu", "close", "help", "quit"]),
    "slugs.csv": table("id,en,fr,to", ["intro", "outro", "menu", "help"], EN, FR, ["Al", "Bo"] * 2),
    "aligner.en-fr": table(None, EN, FR, separator=" ||| "),
    "cards.en-fr.txt": tabbed(EN, FR, ["CC-BY 2.0 Attribution: #12"] * 4),
    "scored.en-fr.tsv": tabbed([1.2, 1.1, 1.0, 0.9], EN, FR),
    "export.en-fr.tsv": tabbed(range(4), EN, range(4), FR),
    "talks-en-fr-train.tsv.gz": gzip.compress("\n".join(tabbed(EN, FR)).encode()),
    "unpacked.en-fr.tsv.gz": tabbed(EN, FR),
    "English_to_French.tsv": tabbed(EN, FR),
    "flores.tsv": table("fra_Latn\teng_Latn", FR, EN, separator="\t"),
    "joined.csv": table("en,fr", EN[:2], FR[:2]) + table("EN,FR", EN[2:], FR[2:]),
    "mac.csv": "\r".join(table("en,fr", EN, FR)).encode(),
    "told.en-fr.csv": ["sep=|", *table(None, EN, FR, separator="|")],
    "book.xlsx": workbook(Notes=[["Read me"]], Text=[[], [None, "Title"], [None, "en", "fr"],
                                                     *([None, *pair] for pair in PAIRS)]),
    "book.en-fr.xlsx": workbook(Text=PAIRS),
    "array.json": [json.dumps([{"en": a, "fr": b} for a, b in PAIRS], indent=1)],
    "hub.jsonl": [json.dumps({"translation": {"en": a, "fr": b, "note": "ok"}}) for a, b in PAIRS],
    "latin.tmx": tmx(*({"en": a, "fr": b} for a, b in PAIRS), declared="ISO-8859-1"),
    "one.xlf": XLIFF_1,
    "two.xml": XLIFF_2,
}  # fmt: skip


@pytest.mark.parametrize("name", RIGHT)
def test_pairs_are_read_rightly_and_with_no_warning(read, name):
    assert read({name: RIGHT[name]}) == EN_FR
    assert "warning" not in read.said


@pytest.mark.parametrize(
    ("name", "unused"),
    [("ids.csv", "column id"), ("hub.jsonl", "column note"),
     ("cards.en-fr.txt", "column 3"), ("scored.en-fr.tsv", "column 1"),
     ("book.xlsx", "1 row(s) above the table, sheet Notes")],
)  # fmt: skip
def test_what_is_left_of_a_file_is_listed(read, name, unused):
    read({name: RIGHT[name]})
    assert re.search(f"not used: .*{re.escape(unused)}", read.said)
    assert re.search(r"en: Go home\.\n.*fr: Rentre chez toi\.", read.said)


@pytest.mark.parametrize(
    "files",
    [
        {"list.fr-en.tsv": tabbed(EN[:1], FR[:1])},
        {"list.fr-en.tsv": tabbed(EN, FR)},
        {"fra-eng.zip": zipped({"fra.txt": tabbed(EN, FR, ["CC-BY 2.0"] * 4)})},
        {"list.csv": table("ru,en", EN, RU)},
        {"a.en-zh.en": ZH, "a.en-zh.zh": EN},
        {"a.bbc-en.tsv": tabbed(EN, ID)},  # the identifier knows only one of the two
    ],
)
def test_swapped_languages_are_warned_of_and_no_text_is_dropped(read, files):
    assert all(read(files).values())
    assert "seem to be swapped" in read.said


@pytest.mark.parametrize(
    ("name", "lines", "warning"),
    [
        ("mono/fr/a.txt", DE, r"taken for French \(fr\), and reads as German"),
        ("mono/am/a.txt", EN, "is not in its script, Ethi"),
        ("mono/news/a.txt", EN, "news is no registered language"),
        ("mono/en/a.txt", ["Go. ||| Va."], "if they are pairs"),
        ("mono/en/a.txt", ID, "reads as (Indonesian|Malay)"),
        ("mono/bbc/a.txt", ID, None),
        ("mono/ms/a.txt", ID, None),
        ("mono/hi-Latn/a.txt", ["Aap kaise hain? Main ghar ja raha hoon."], None),
    ],
)
def test_a_claim_is_checked_where_there_is_evidence(read, name, lines, warning):
    assert list(read({name: lines}).values()) == [[(line,) for line in lines]]
    assert re.search(warning, read.said) if warning else "warning" not in read.said


def test_a_column_of_real_indonesian_is_indonesian(read):
    assert read({"a.csv": table("id,en", ID, EN)}) == {
        "parallel en id": [*zip(EN, ID, strict=True)]
    }


def test_of_several_languages_the_pivot_is_stated_and_can_be_chosen(read):
    header = ",indonesian,acehnese,toba_batak,english"
    files = {"a.csv": table(header, range(4), ID, DE, FR, EN)}
    assert list(read(files)) == ["parallel ace en", "parallel bbc en", "parallel en id"]
    assert "with en as the --pivot" in read.said
    assert "not used: column 1" in read.said
    assert read(files, pivot="ind")["parallel bbc id"] == [*zip(FR, ID, strict=True)]


def test_one_language_has_one_tag_and_a_variety_its_own(read):
    names = (
        "a.en-fr",
        "b.eng-fra",
        "c.eng_Latn-fre",
        "d.en-fr_FR",
        "e.en-fr-FR",
        "f.en-pt",
        "g.en-pt_br",
    )
    found = read({f"{name}.tsv": tabbed(EN, FR) for name in names})
    assert {key.split()[-1]: len(rows) // 4 for key, rows in found.items()} == {
        "fr": 3, "fr-FR": 2, "pt": 1, "pt-BR": 1
    }  # fmt: skip
    assert "pt-BR is kept apart from pt" in read.said


def test_a_glossarys_words_are_not_a_header(read):
    pairs = [("is", "est"), ("dog", "chien"), ("cat", "chat"), ("source", "target"),
             ("French", "anglais")]  # fmt: skip
    assert read({"g.en-fr.tsv": map("\t".join, pairs)}) == {"parallel en fr": pairs}


def test_a_comma_that_is_punctuation_does_not_separate(read):
    pairs = [("Well, go.", "Bon, va."), ("Yes, sir.", "Oui.")]
    assert read({"n.en-fr.csv": map(";".join, pairs)}) == {"parallel en fr": pairs}


@pytest.mark.parametrize(
    ("files", "question"),
    [
        ({"n.en-fr.csv": ["1,5 kg;1,5 kilo"]}, "(?s)--separator , .*--separator ';' "),
        ({"n.en-fr.csv": ["Well, go.,Bon, va."]}, "--columns 1,2 .* 'Well', 'go.'"),
        ({"n.en-fr.tsv": tabbed(range(4), EN)}, "does not have two columns of text"),
        ({"n.en-fr.tsv": tabbed(IDS, EN, FR)}, r"(?s)--columns 2,3.*\{2: en, 3: fr\}"),
        ({"n.csv": table("id,en", [f"bab {n}" for n in range(4)], EN)}, "ids or text"),
        ({"n.en-fr.en": sgml(EN), "n.en-fr.fr": FR}, "is SGML, and its other side is not"),
        ({"n.en-fr.csv": table("en,de", EN, DE)}, "named for en-fr, and its header for en, de"),
        ({"n.csv": table("en,English,fr", EN, EN, FR)}, "are in the same language"),
        ({"n.xlsx": workbook(A=[("en", "fr"), *PAIRS], B=[("en", "de")])}, "A, B.*--sheet"),
        ({"a.en.txt": EN, "a.fr.txt": FR}, "may be a pair or two texts"),
        ({"n.en.sgm": sgml(EN), "n.fr.sgm": sgml(FR[:3])}, "line 10: .* does not have segment 4"),
        ({"n.xlf": [re.sub(' target-lang.*"', "", XLIFF_1[0]), *XLIFF_1[1:]]}, "target-language="),
        ({"n.en-fr.csv": ["Date,May", *table("fr,en", FR, EN)]}, "(?s)--header 2 .*--header 0 "),
        ({"n.en-fr.csv": ["```csv", *table(None, EN, FR), "```"]}, "Markdown"),
    ],
)  # fmt: skip
def test_where_two_readings_are_plausible_it_asks(read, files, question):
    with pytest.raises(UserError, match=question):
        read(files)


def test_the_lines_that_a_question_gives_settle_it(read):
    with pytest.raises(UserError) as asked:
        read({"it's.en-fr.tsv": tabbed(IDS, EN, FR)})
    assert read({"list.yaml": str(asked.value).split("\n")[-2:]}, "list.yaml") == EN_FR


def test_a_list_gives_each_file_its_own_options(read):
    files = {
        "a.csv": "\n".join(table("Quelle|Ziel", EN, FR, separator="|")).encode("cp1252"),
        "b.xlsx": workbook(Old=[["body"], ["No."]], New=[["body"], [DE[0]]]),
        "list.yaml": [
            "parallel:",
            "  - {file: a.csv, columns: {Quelle: English, Ziel: fra}, encoding: cp1252}",
            "mono:",
            "  de: {file: b.xlsx, columns: body, sheet: new}",
        ],
    }
    assert read(files, "list.yaml") == EN_FR | {"mono de": [(DE[0],), ("",)]}


def test_sgml_gives_the_text_in_its_documents(read):
    texts = ["R&amp;D & 1 < 2", *EN[1:]]
    found = read({"news-enfr-src.en.sgm": sgml(texts), "news-enfr-ref.fr.sgm": sgml(FR)})
    pairs = [("R&D & 1 < 2", FR[0]), *PAIRS[1:]]
    assert found == {"documents en fr": [*pairs[:2], ("", ""), *pairs[2:]], "parallel en fr": pairs}
    alone = read({"alone/mono/de/a": ['<seg id="1">Geh', "heim.</seg>"]}, "alone")
    assert alone == {"mono de": [("Geh heim.",)]}


@pytest.mark.parametrize("name", ["train.{}", "parallel/dev_{}.txt", "talks-en-fr-test.{}"])
def test_files_of_equal_length_that_differ_in_language_are_a_pair(read, name):
    assert read({name.format("en"): EN, name.format("fr"): FR}) == EN_FR


def test_lengths_tell_a_pair_from_two_texts(read):
    files = {"a.en.txt": sentences("en", 50), "a.ru.txt": sentences("ru", 50)}
    assert list(read(files)) == ["parallel en ru"]
    assert list(read({"a.ru.txt": sentences("ru", 49, seed=1)})) == ["mono en", "mono ru"]
    with pytest.raises(UserError, match="may be a pair"):
        read({"a.ru.txt": sentences("ru", 50, seed=1)})


def test_a_placeholder_parts_words_and_not_a_word_from_its_full_stop(read):
    unit = {"en": "Press<ph/>Enter<ph>{1}</ph>.", "fr": "<bpt>b</bpt>A<ept>b</ept>ppuyez"}
    assert read({"a.tmx": tmx(unit)}) == {"parallel en fr": [("Press Enter.", "Appuyez")]}


def test_only_a_unit_that_no_pair_uses_is_reported(read):
    units = [{"en": "Go.", "fr": "Va."}] * 300 + [{"en": "Go.", "de": "Geh."}, {"en": "Alone."}]
    assert list(map(len, read({"a.tmx": tmx(*units)}).values())) == [1, 300]
    assert read.dropped == {"in en, in a file of other languages": 1}


def test_a_language_column_keeps_a_tables_languages_apart(read):
    found = read({"mono/en/a.csv": table("text,lang", [EN[0], FR[0]], ["English", "fra"])})
    assert found == {"mono en": [(EN[0],), ("",)], "mono fr": [(FR[0],), ("",)]}


@pytest.mark.parametrize("name", ["Thumbs.db", "desktop.ini", "~$a.xlsx", "a.txt~", "cover.JPG"])
def test_what_a_desktop_leaves_is_passed_over(read, name):
    assert list(read({"mono/en/a.txt": EN, f"mono/en/{name}": b"\xd0\xcf\0\0"})) == ["mono en"]
    assert name in read.said


@pytest.mark.parametrize(
    ("encoding", "tag", "lines"), [("cp1252", "fr", FR), ("gbk", "zh", ZH), ("utf-16", "ru", RU)]
)
def test_another_encoding_must_be_named(read, encoding, tag, lines):
    files = {f"mono/{tag}/a": "\n".join(lines).encode(encoding)}
    with pytest.raises(UserError, match=r"a, line \d: not UTF-8.*--encoding"):
        read(files)
    assert read(files, hints=Hints(encoding)) == {f"mono {tag}": [(line,) for line in lines]}


@pytest.mark.parametrize(
    ("encoding", "tag", "lines"), [("cp1252", "fr", FR), ("cp1251", "ru", RU[1:])]
)
def test_utf_8_that_is_given_another_encoding_is_a_fault(read, encoding, tag, lines):
    read({f"mono/{tag}/a": lines}, hints=Hints(encoding))
    assert "garbled in that encoding" in read.said


def test_xml_in_utf_16_needs_no_flag(read):
    assert read({"a.tmx": tmx(*({"en": a, "fr": b} for a, b in PAIRS), declared="UTF-16")}) == EN_FR


@pytest.mark.parametrize("name", ["klingon", "base64", "unicode_escape"])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(UserError, match="no such encoding"):
        Hints(name)


def altered(member, change):
    """A sound workbook, with one of its parts changed."""
    book = zipfile.ZipFile(io.BytesIO(workbook(Text=[("en", "fr"), *PAIRS])))
    parts = {name: book.read(name) for name in book.namelist()}
    return zipped(parts | {member: change(parts.get(member, b""))})


SHEET = "xl/worksheets/sheet1.xml"
LIMITS = {
    "unpacks to 20 MB": lambda: ("a.xlsx", altered(SHEET, lambda xml: xml + b" " * (20 << 20))),
    "spans over 20,000,000 cells": lambda: (
        "a.xlsx", altered(SHEET, lambda xml: xml.replace(b'r="B5"', b'r="XFD1048576"'))
    ),
    "holds over 256 MB of text": lambda: ("a.xlsx", zipped({
        "xl/workbook.xml": b"",
        "xl/sharedStrings.xml": b"<sst><si><t>" + b"a" * (1 << 20),
        SHEET: b"<sheetData><row>" + b'<c t="s"><v>0</v></c>' * 300,
    })),
    "not a workbook that can": lambda: ("a.xlsx", altered("xl/workbook.xml", lambda _: b"<")),
    "a.json: nested too deeply": lambda: ("a.json", ['[{"en": ' + "[" * 100_000]),
    "record 2: nested too deeply": lambda: (
        "a.json", ['[{"en": "a"}, {"en": ' + "[0, " * 200 + "0" + "]" * 200 + "}]"]
    ),
    "line 1: nested too deeply": lambda: ("a.jsonl", ['{"a": ' + "[" * 200 + "]" * 200 + "}"]),
    "record 1: longer than": lambda: ("a.json", ['[{"en": [' + '"abcdefg", ' * (1 << 22)]),
    "not valid JSON .*line 2": lambda: ("a.json", ['[{"en": "a", "fr": "b"},']),
    "nested over 100 deep": lambda: ("a.xlf", ["<xliff>" + "<group>" * 200]),
    "declares an entity": lambda: ("a.xlf", ['<!DOCTYPE xliff [<!ENTITY a "b">]>', *XLIFF_1]),
    "line 12: longer than": lambda: ("a.en.sgm", ['<seg id="1">', *["a" * 100_000] * 11]),
    "over 16,384 columns": lambda: ("a.en-fr.tsv", ["a\t" * 20_000]),
}  # fmt: skip


@pytest.mark.parametrize("message", LIMITS)
def test_a_file_past_a_limit_is_refused(read, message):
    with pytest.raises(UserError, match=message):
        read(dict([LIMITS[message]()]))

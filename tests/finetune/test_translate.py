"""Files are checked with a translator that shouts; each family of models, with a small real one."""

import csv
import io
import json

import pytest
import sentencepiece
import transformers

from tests.corpora import write
from tests.labelled import nli_rows, read_labelled, squad, write_xnli
from unicoder import UserError
from unicoder.trainer.formats.items import shuffled
from unicoder.trainer.formats.labelled_sets import Key
from unicoder.trainer.formats.sources import find_sources
from unicoder.trainer.formats.texts import open_texts
from unicoder.trainer.translation.translator import Translator

SHAPE = {"d_model": 8, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 1,
         "decoder_attention_heads": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}  # fmt: skip


@pytest.fixture
def translate(cli, monkeypatch, tmp_path):
    def shout(sentences):
        if len(run.asked) >= run.fails_after:
            raise KeyboardInterrupt
        run.asked += sentences
        return ["" if sentence == "Hm." else sentence.upper() for sentence in sentences]

    def run(name, out, *flags, source="en", target="de"):
        words = "--translator", "any", "--source", source, "--target", target, *flags
        return cli("translate", tmp_path / name, "--out", tmp_path / out, *words)

    run.asked, run.fails_after = [], 10**9
    monkeypatch.setattr("unicoder.trainer.translation.translator.Translator", lambda *_: shout)
    return run


def read(folder, task="xnli"):
    return read_labelled(folder, task).sets


def shouted(rows):
    return [(first.upper(), second.upper(), label) for first, second, label, *_ in rows]


@pytest.mark.parametrize("suffix", ["tsv", "csv", "jsonl"])
def test_labels_and_order_are_kept_and_no_premise_is_translated_twice(translate, tmp_path, suffix):
    write_xnli(tmp_path)
    assert translate("multinli/multinli.train.en.tsv", f"train.de.{suffix}")[0] == 0
    found = read(tmp_path)[Key("train", "de")]
    assert [item[:3] for item in found] == shouted(nli_rows("train en", 90))
    assert len(translate.asked) == 30 + 90


def test_a_sample_of_one_language_is_the_one_that_finetune_takes(translate, tmp_path):
    write_xnli(tmp_path)
    translate("xnli.test.tsv", "test.ru-to-de.tsv", "--max-rows", 5, source="ru")
    sets = read(tmp_path)
    expected = sorted(shuffled(sets[Key("test", "ru")])[:5], key=lambda item: item.row)
    assert [item[:3] for item in sets[Key("test", "de", "ru")]] == shouted(expected)


def test_squad_is_translated_as_its_pairs(translate, tmp_path):
    write(tmp_path, {"train.en.json": squad({"Ann is at home. Bob is away.": ["Ann", "Bob"]})})
    translate("train.en.json", "train.de.tsv")
    original, translated = (read(tmp_path, "xqa")[Key("train", lang)] for lang in ("en", "de"))
    assert [item[:3] for item in translated] == shouted(original)
    assert [item[3:] for item in translated] == [item[3:] for item in original]


def test_an_interrupted_run_leaves_no_output_and_carries_on(translate, tmp_path, monkeypatch):
    monkeypatch.setattr("unicoder.trainer.translation.files.SENTENCES_AT_ONCE", 10)
    lines = [f"line {number}" * (number != 7) for number in range(50)]
    write(tmp_path, {"in.txt": lines})
    translate.fails_after = 20
    assert translate("in.txt", "out.txt", "--batch-size", 10)[0] == 130
    assert not (tmp_path / "out.txt").exists()
    translate.fails_after = 10**9
    assert translate("in.txt", "out.txt", "--batch-size", 4)[0] == 0
    assert (tmp_path / "out.txt").read_text().splitlines() == [line.upper() for line in lines]
    assert len(translate.asked) == 49
    assert not list(tmp_path.glob(".*work*"))


def test_a_sentence_with_no_translation_stays_and_is_counted(translate, tmp_path):
    write(tmp_path, {"in.txt": ["Hm.", "Yes."]})
    assert "1 sentence(s) got no translation" in translate("in.txt", "out.txt")[2]
    assert (tmp_path / "out.txt").read_text() == "Hm.\nYES.\n"


def test_documents_come_out_as_prepare_reads_them(translate, tmp_path):
    write(tmp_path, {"in.txt": ["It rains. We stay in.", "", "Hello."]})
    translate("in.txt", "corpus/documents/mine", "--documents")
    assert [(text.kind, text.languages) for text in find_sources(tmp_path / "corpus").sources] == [
        ("documents", ("de", "en"))
    ]
    sides = [
        (tmp_path / f"corpus/documents/mine.en-de.{side}").read_text() for side in ("en", "de")
    ]
    assert sides == ["It rains.\nWe stay in.\n\nHello.\n", "IT RAINS.\nWE STAY IN.\n\nHELLO.\n"]


@pytest.mark.parametrize("suffix", ["tsv", "csv", "json"])
def test_a_formula_or_a_quote_is_written_as_text_and_reads_back(translate, tmp_path, suffix):
    write(tmp_path, {"in.txt": ["=1+1", '"Yes" or "no"', "@home"]})
    assert translate("in.txt", f"out.{suffix}")[0] == 0
    found = [text.texts[0] for text in open_texts(tmp_path / f"out.{suffix}", None)]
    assert found == ["=1+1", '"YES" OR "NO"', "@HOME"]
    if suffix != "json":
        with (tmp_path / f"out.{suffix}").open(newline="") as file:
            rows = list(csv.reader(file, "excel" if suffix == "csv" else "excel-tab"))
        assert rows == [["text"], ["'=1+1"], ['"YES" OR "NO"'], ["'@HOME"]]


@pytest.mark.parametrize(("target", "space"), [("jav_Latn", " "), ("jpn_Jpan", ""), ("zha", " ")])
def test_only_chinese_and_japanese_are_joined_without_spaces(translate, tmp_path, target, space):
    write(tmp_path, {"in.txt": ["It rains. We stay."]})
    translate("in.txt", "out.txt", target=target)
    assert (tmp_path / "out.txt").read_text() == f"IT RAINS.{space}WE STAY.\n"


def test_one_side_of_a_corpus_is_translated_and_no_name_lies(translate, tmp_path):
    write(tmp_path, {"a.fr-en.tsv": ["Va.\tGo."]})
    translate("a.fr-en.tsv", "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text()) == {"text": "GO.", "fr": "Va.", "id": 1}
    assert "that form is not written" in translate("a.fr-en.tsv", "out.xlsx")[2]


def save_translator(folder, family):
    spm = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["translate English to French: a cat sat"]), model_writer=spm,
        model_type="char", minloglevel=2,
    )  # fmt: skip
    processor = sentencepiece.SentencePieceProcessor(model_proto=spm.getvalue())
    letters = processor.id_to_piece(list(range(3, len(processor))))
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *letters] + [">>fra<<"] * (family == "marian")
    ids = {piece: number for number, piece in enumerate(pieces)}
    write(folder, {"spm": spm.getvalue(), "ids.json": [json.dumps(ids)]})
    model, vocabulary = str(folder / "spm"), str(folder / "ids.json")
    tokenizer = {
        "marian": lambda: transformers.MarianTokenizer(model, model, vocabulary),
        "m2m": lambda: transformers.M2M100Tokenizer(vocabulary, model),
        "nllb": lambda: transformers.NllbTokenizer(ids, []),
        "t5": lambda: transformers.T5Tokenizer([(p, 0.0) for p in pieces[1:]], extra_ids=0),
    }[family]()
    common = {"vocab_size": 300, "decoder_start_token_id": 2, "pad_token_id": 1}
    if family == "t5":
        config = transformers.T5Config(d_model=8, d_ff=8, num_layers=1, **common)
    else:
        kind = transformers.MarianConfig if family == "marian" else transformers.M2M100Config
        config = kind(**SHAPE, **common)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return tokenizer


@pytest.mark.parametrize(
    ("family", "source", "target", "opens", "forced"),
    [
        ("marian", "en", "fr", ">>fra<<", None),
        ("t5", "en", "fr", "▁translate▁English▁to▁French:", None),
        ("m2m", "sw", "zh", "__sw__", "__zh__"),
        ("nllb", "sw", "zh", "swh_Latn", "zho_Hans"),
        ("nllb", "zh_Hant", "ar", "zho_Hant", "arb_Arab"),
        ("nllb", "ko", "no", "kor_Hang", "nob_Latn"),
        ("nllb", "ps", "qu", "pbt_Arab", "quy_Latn"),
        ("nllb", "ff", "tl", "fuv_Latn", "tgl_Latn"),
    ],
)
def test_each_family_is_told_the_languages_its_own_way(
    tmp_path, family, source, target, opens, forced
):
    tokenizer, seen = save_translator(tmp_path, family), {}
    translator = Translator(str(tmp_path), source, target, 1)
    generate = translator._model.generate

    def watched(**inputs):
        seen.update(inputs, output=generate(**inputs))
        return inputs["input_ids"]  # random weights choose ids that no piece has

    translator._model.generate = watched
    assert translator(["a cat", "sat"])[1].endswith("sat")
    assert "".join(tokenizer.convert_ids_to_tokens(seen["input_ids"][0].tolist())).startswith(opens)
    assert not forced or tokenizer.convert_ids_to_tokens(int(seen["output"][0, 1])) == forced
    with pytest.raises(UserError, match="tlh"):
        Translator(str(tmp_path), source, "tlh", 1)


def test_a_prompt_takes_t5_to_any_pair_and_is_refused_for_the_others(tmp_path):
    save_translator(tmp_path / "t5", "t5")
    translator = Translator(str(tmp_path / "t5"), "sw", "en", 1, "to English:")
    translator._model.generate = lambda **inputs: inputs["input_ids"]
    assert translator(["a cat"])[0].endswith("to English: a cat")
    save_translator(tmp_path / "m2m", "m2m")
    with pytest.raises(UserError, match="--prompt is for T5"):
        Translator(str(tmp_path / "m2m"), "sw", "en", 1, "to English:")


@pytest.mark.parametrize(
    ("name", "lines", "expected"),
    [
        (
            "a.csv",
            ["text,Note", "a,-1e-5", ",", "b,x  y"],
            ["text,Note,id", "A,-1e-5,1", ",,", "B,x  y,2"],
        ),
        ("a.csv", ["ID,text", "007,a", "008,", "009,b"], ["ID,text", "007,A", "008,", "009,B"]),
        (
            "a.jsonl",
            ['{"text": "a"}', "{}", '{"text": "b"}'],
            ['{"text": "A", "id": 1}', "{}", '{"text": "B", "id": 2}'],
        ),
    ],
)
def test_an_empty_record_keeps_its_place_and_other_columns_their_values(
    translate, tmp_path, name, lines, expected
):
    write(tmp_path, {name: lines})
    assert translate(name, f"out-{name}")[0] == 0
    assert (tmp_path / f"out-{name}").read_text().splitlines() == expected

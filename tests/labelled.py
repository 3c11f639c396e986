"""Small labelled sets in which every text says where it came from."""

import json

from tests.corpora import write
from unicoder.trainer.formats.labelled_folder import read_folder
from unicoder.trainer.formats.labelled_sets import Request
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tasks import TASKS

NLI = "entailment", "neutral", "contradiction"


def read_labelled(data, task="classify", known=(), say=print, **flags):
    """Reads data as `finetune` does. The result's `task` has the labels."""
    settings = FinetuneSettings(model="m", data=data, **flags)
    request = Request(
        known=known,
        languages=settings.lang,
        hints=Hints(header=settings.header),
        columns=settings.columns,
        tag_names=settings.tag_names,
        plain_classes=settings.plain_classes,
    )
    found = read_folder(data, TASKS[task].files, request, say)
    found.task = TASKS[task].settle(found, settings, say)
    return found


def nli_rows(tag, count):
    """Three rows to a premise."""
    return [
        (f"{tag} premise {row // 3}", f"{tag} hypothesis {row}", NLI[row * row % 7 % 3])
        for row in range(count)
    ]


def tsv(header, rows):
    return ["\t".join(map(str, row)) for row in [header.split(), *rows]]


def write_xnli(folder, dev=True):
    """As XNLI 1.0 and XNLI-MT are published, in en, fr, ru and zh; zh has no training data."""
    files = {
        f"multinli/multinli.train.{lang}.tsv": tsv(
            "premise hypo label", nli_rows(f"train {lang}", 90)
        )
        for lang in ("en", "fr", "ru")
    }
    names = {"xnli.test.tsv": "test", "xnli/xnli.test.en.tsv": "test-into-en"}
    for name, tag in (names | ({"xnli.dev.tsv": "dev"} if dev else {})).items():
        rows = [
            (lang, label, first, second, number)
            for lang in ("en", "fr", "ru", "zh")
            for number, (first, second, label) in enumerate(nli_rows(f"{tag} {lang}", 12), 1)
        ]
        files[name] = tsv("language gold_label sentence1 sentence2 pairID", rows)
    return write(folder, files)


def write_animals(folder, overlapping=False):
    """A task that a small model learns at once. French names the animals as English does."""
    files = {}
    for split, first, count in (("train", 0, 120), ("dev", 120, 24), ("test", 150, 24)):
        first = 0 if overlapping else first
        for lang, verb in (("en", "sleeps"), ("fr", "dort")):
            rows = [
                (f"{row} {verb}", f"{animal} " * 8, animal.title())
                for row in range(first, first + count)
                for animal in [("cat", "dog", "bird")[row % 3]]
            ]
            files[f"{split}.{lang}.tsv"] = tsv("text text_pair label", rows)
    return write(folder, files)


def squad(passages, prefix="q"):
    """`passages` maps a context to its answers."""
    paragraphs = [
        {
            "context": context,
            "qas": [
                {
                    "id": f"{prefix}{number}-{place}",
                    "question": f"Where is {answer}?",
                    "answers": [{"text": answer, "answer_start": context.find(answer)}],
                }
                for place, answer in enumerate(answers)
            ],
        }
        for number, (context, answers) in enumerate(passages.items())
    ]
    return json.dumps({"version": "1.1", "data": [{"paragraphs": paragraphs}]}).encode()

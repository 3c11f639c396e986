"""Every command's flags."""

import argparse
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unicoder.errors import UserError, suggest
from unicoder.trainer.settings.finetune import TASKS, FinetuneSettings
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run import RunSettings, flag
from unicoder.version import __version__

COMMANDS = {
    "demo": "the whole way through, offline, on a bundled sample",
    "init": "make a folder to train from: ds_configs/, slurm/, trainer/main.py and a recipe",
    "doctor": "devices, kernels in use, what is missing and how to get it",
    "download": "fetch public corpora and benchmarks",
    "prepare": "turn a corpus into a tokenizer and shards",
    "inspect": "counts, sampling shares and examples of prepared data; or the state of a run",
    "pretrain": "pre-train a model, or resume",
    "finetune": "train a classifier on labels in one language, and test it in others",
    "translate": "translate labelled examples, lines or documents, with a translation model",
    "predict": "label each line or record of a file, with a fine-tuned model",
    "evaluate": "score a model",
    "embed": "write a vector for each line of a file",
    "export": "write a model for transformers or sentence-transformers",
}
MODEL = "a run, a checkpoint or a model folder; or XLM or XLM-R, by folder or hub name"
LAYER = "the block whose output is pooled; 0 is the embeddings (default: the model's)"


def parse(argv: Sequence[str], default_command: str | None) -> Namespace:
    # The deepspeed launcher puts --local_rank first; the environment says the same.
    words = [word for word in argv if not word.startswith(("--local_rank=", "--local-rank="))]
    # As launchers' habits have it, DeepSpeed's JSON may come before the command.
    if words[2:] and words[0].replace("_", "-") == "--deepspeed-config" and words[2] in COMMANDS:
        words.insert(0, words.pop(2))
    if default_command and (not words or words[0].startswith("-")):
        words.insert(0, default_command)
    parser = ArgumentParser(
        "unicoder", description="Pre-train, fine-tune and use Unicoder, a multilingual encoder."
    )
    parser.add_argument("--version", action="version", version=__version__)
    chooser = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands = {
        name: chooser.add_parser(name, help=text, description=text, allow_abbrev=False)
        for name, text in COMMANDS.items()
    }
    _add_flags(commands)
    _add_settings(commands["pretrain"], PretrainSettings)
    _add_settings(commands["finetune"], FinetuneSettings)
    if not words:
        parser.print_help()
        sys.exit(2)
    if not words[0].startswith("-") and words[0] not in COMMANDS:
        raise UserError(f"unknown command {words[0]}; {suggest(words[0], COMMANDS)}")

    arguments, extra = parser.parse_known_args(words)
    if extra:
        flags = commands[arguments.command]._option_string_actions
        hint = suggest(extra[0].partition("=")[0], flags)
        raise UserError(f"{arguments.command} does not take {extra[0]}; {hint}")
    return arguments


def keywords(arguments: Namespace) -> dict[str, Any]:
    """Returns the flags as the API's function takes them."""
    own = "command", "json", "deepspeed"
    return {name: value for name, value in vars(arguments).items() if name not in own}


def _count(text: str) -> int:
    if not text.replace("_", "").isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text}")
    return int(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _layer(text: str) -> int | str:
    if text.lower() != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number, or `all`, not {text}")
    return int(text) if text.isdecimal() else "all"


def _add_flags(commands: dict[str, ArgumentParser]) -> None:
    add = commands["demo"].add_argument
    add("--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: %(default)s")

    commands["init"].add_argument("folder", type=Path, metavar="DIR")

    add = commands["download"].add_argument
    add(
        "source",
        metavar="SOURCE",
        help="paper, wikipedia, xnli, xquad, tatoeba, or an OPUS corpus as NAME or NAME@VERSION",
    )
    add(
        "--langs",
        type=_names,
        default=[],
        metavar="L,L",
        help="OPUS pairs the first with each other (default: the paper's 15)",
    )
    add(
        "--out",
        type=Path,
        default=Path("data/corpus"),
        metavar="CORPUS",
        help="default: %(default)s",
    )
    add("--dry-run", action="store_true", help="only show the files and their sizes")
    add("--yes", action="store_true", help="on a terminal, start without asking")
    add("--mirror", metavar="URL", help="fetch https://HOST/PATH from URL/HOST/PATH")

    add = commands["prepare"].add_argument
    add("corpus", type=Path, metavar="CORPUS", help="a folder, one file, or a YAML list of files")
    add(
        "--out", type=Path, default=Path("data/shards"), metavar="DATA", help="default: %(default)s"
    )
    add("--langs", default="", metavar="L,L", help="keep only these languages")
    add(
        "--held-out",
        type=_count,
        default=200,
        metavar="N",
        help="lines of each language or pair (default: 200)",
    )
    add(
        "--exclude",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="evaluation sets, or folders of them, whose sentences are removed",
    )
    add(
        "--keep",
        type=_names,
        default=[],
        metavar="RULE,RULE",
        help="turn cleaning off: empty, duplicates, identical, ratio, paragraphs",
    )
    add(
        "--max-ratio",
        type=float,
        default=3,
        metavar="X",
        help="of a pair's lengths, over its source's usual ratio (default: 3)",
    )
    add("--fresh", action="store_true", help="reuse nothing in --out, and learn a new tokenizer")
    add("--workers", type=_count, metavar="N", help="processes (default: one a core)")
    add = commands["prepare"].add_mutually_exclusive_group().add_argument
    add("--vocab-size", type=_count, default=95_000, metavar="N", help="default: %(default)s")
    add(
        "--tokenizer",
        metavar="NAME_OR_DIR",
        help=f"reuse that of prepared data, or of {MODEL}",
    )
    add = commands["prepare"].add_argument
    add("--extend-vocab", type=_count, metavar="N", help="add up to N pieces to that tokenizer")
    add("--trim-vocab", action="store_true", help="drop its pieces that the corpus does not use")

    add = commands["inspect"].add_argument
    add("path", metavar="DATA|RUN")
    add(
        "--alpha",
        type=float,
        default=0,
        metavar="X",
        help="show the shares that this --alpha gives",
    )

    commands["finetune"].add_argument("task", type=str.lower, choices=TASKS)

    add = commands["translate"].add_argument
    add("file", type=Path, metavar="INPUT", help="labelled examples, or a text on each line")
    add("--translator", required=True, metavar="NAME_OR_DIR", help="Marian, NLLB, M2M-100 or T5")
    add("--source", required=True, metavar="L")
    add("--target", required=True, metavar="L")
    add("--out", type=Path, required=True, metavar="OUTPUT", help=".tsv, .csv, .jsonl or .txt")
    add("--documents", action="store_true", help="write OUTPUT.<a>-<b>.<a> and .<b>, for `xmlm`")
    add("--columns", type=_names, default=[], metavar="A,B", help="the text column, or two")
    add("--max-rows", type=_count, metavar="N", help="a sample of the examples, or the first lines")
    add("--prompt", default="", metavar="TEXT", help="put before each sentence, for Flan-T5")
    add("--beams", type=_count, default=1, metavar="N", help="default: %(default)s")
    add("--batch-size", type=_count, default=32, metavar="N", help="default: %(default)s")

    add = commands["predict"].add_argument
    add("file", type=Path, metavar="FILE", help="a table; or on each line a text, or two and a tab")
    add("--model", required=True, help="a fine-tuning run, or its model folder")
    add("--lang", metavar="L", help="the file's language")
    add("--columns", type=_names, default=[], metavar="A,B", help="the text column, or two")
    add("--out", type=Path, metavar="FILE", help="default: stdout")

    add = commands["evaluate"].add_argument
    add("benchmark", choices=["retrieval", "alignment"])
    add("--model", required=True, help=MODEL)
    add(
        "--data",
        required=True,
        metavar="DIR",
        help="Tatoeba-style files, or prepared data for its held-out pairs; or gold links",
    )
    add("--layer", type=_layer, metavar="N", help=f"{LAYER}; `all` sweeps them")
    add(
        "--max-pairs",
        type=_count,
        metavar="N",
        help="search among the first N pairs of each language",
    )

    add = commands["embed"].add_argument
    add("file", type=Path, metavar="FILE", help="a sentence a line")
    add("--model", required=True, help=MODEL)
    add("--out", type=Path, required=True, metavar="VECTORS.npy")
    add("--lang", metavar="L", help="the file's language")
    add("--layer", type=int, metavar="N", help=LAYER)

    add = commands["export"].add_argument
    add("model", metavar="MODEL", help=MODEL)
    add("--out", type=Path, required=True, metavar="DIR")
    add("--format", choices=["transformers", "sentence-transformers"], default="transformers")
    add("--lang", metavar="L", help="fold this language's embedding in")

    for command in commands.values():
        command.add_argument("--json", action="store_true", help="print only JSON on stdout")


def _add_settings(parser: ArgumentParser, kind: type[RunSettings]) -> None:
    """A flag that is not given stays out of the namespace, so that the files can have their say."""
    add = parser.add_argument
    add(
        "--deepspeed_config",
        "--deepspeed-config",
        type=Path,
        metavar="FILE",
        help="batch sizes, precision, ZeRO",
    )
    add(
        "--recipe",
        type=Path,
        metavar="FILE",
        help="YAML that gives any of the settings below"
        + "; or a shipped one: adapt" * (kind is PretrainSettings),
    )
    add("--deepspeed", action="store_true", help=SUPPRESS)  # habit from other DeepSpeed scripts
    titles = dict.fromkeys(field.title for _, field in kind.by_section())
    sections = {title: parser.add_argument_group(title) for title in titles}
    for name, field in kind.by_section():
        text, add = field.description or "", sections[field.title].add_argument
        if field.is_required():
            text += " (default: the preset's)" if kind is PretrainSettings else " (required)"
        elif field.default not in (None, [], {}) and field.default is not False:
            text += f" (default: {str(field.default).strip('[]')})"
        if field.annotation is bool:
            add(flag(name), action=argparse.BooleanOptionalAction, default=SUPPRESS, help=text)
        else:
            add(flag(name), default=SUPPRESS, metavar="X", help=text)

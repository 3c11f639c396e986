import json
import re
from argparse import Namespace
from pathlib import Path

from unicoder.trainer import tokenizer as tokenizers
from unicoder.trainer.cli.inspect import describe_counts
from unicoder.trainer.console import say
from unicoder.trainer.corpus.prepare import Sizes, prepare
from unicoder.trainer.data.report import counts
from unicoder.trainer.languages import canonical
from unicoder.trainer.model_folder import find_model
from unicoder.trainer.tokenizer import Tokenizer
from unicoder.trainer.workers import usable_cores


def run(arguments: Namespace) -> None:
    manifest = prepare(
        arguments.corpus,
        arguments.out,
        Sizes(arguments.vocab_size, arguments.held_out),
        _tokenizer(arguments.tokenizer) if arguments.tokenizer else None,
        [canonical(tag) for tag in re.findall(r"[^,;\s]+", arguments.langs)],
        arguments.workers or usable_cores(),
    )
    report = counts(manifest, alpha=0)
    print(json.dumps(report) if arguments.json else describe_counts(report))
    say(f"wrote {arguments.out}")


def _tokenizer(folder: Path) -> Tokenizer:
    return Tokenizer.open(
        folder if (folder / tokenizers.FILE_NAME).exists() else find_model(folder)
    )

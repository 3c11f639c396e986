import json
import re
from argparse import Namespace

from unicoder.errors import UserError, suggest
from unicoder.trainer.base.console import say
from unicoder.trainer.base.languages import canonical
from unicoder.trainer.base.workers import usable_cores
from unicoder.trainer.cli.inspect import describe_counts
from unicoder.trainer.corpus.cleaning import RULES, Cleaning
from unicoder.trainer.corpus.exclusion import excluded_hashes
from unicoder.trainer.corpus.prepare import prepare
from unicoder.trainer.corpus.stages import Sizes
from unicoder.trainer.model_files.saved_model import tokenizer_of
from unicoder.trainer.objectives.report import counts


def run(arguments: Namespace) -> None:
    edits = {"new_pieces": arguments.extend_vocab or 0, "trim": arguments.trim_vocab}
    if any(edits.values()) and not arguments.tokenizer:
        raise UserError(
            "--extend-vocab and --trim-vocab change a vocabulary; name it with --tokenizer"
        )
    if unknown := [rule for rule in arguments.keep if rule not in RULES]:
        raise UserError(f"--keep {unknown[0]}: no such rule; {suggest(unknown[0], RULES)}")
    if not arguments.max_ratio > 1:
        raise UserError(f"--max-ratio {arguments.max_ratio}: must be over 1")
    manifest = prepare(
        arguments.corpus,
        arguments.out,
        Sizes(arguments.vocab_size, arguments.held_out, **edits),
        tokenizer_of(arguments.tokenizer) if arguments.tokenizer else None,
        [canonical(tag) for tag in re.findall(r"[^,;\s]+", arguments.langs)],
        arguments.workers or usable_cores(),
        Cleaning(tuple(arguments.keep), arguments.max_ratio, excluded_hashes(arguments.exclude)),
        arguments.fresh,
    )
    report = counts(manifest, alpha=0)
    print(json.dumps(report) if arguments.json else describe_counts(report))
    say(f"wrote {arguments.out}")

from argparse import Namespace

from unicoder.trainer.base.console import say
from unicoder.trainer.export.exporter import export


def run(arguments: Namespace) -> None:
    sentences = arguments.format == "sentence-transformers"
    difference = export(arguments.model, arguments.out, arguments.lang, sentences)
    say(f"wrote {arguments.out}; loaded again, it gives our outputs within {difference:.0e}")

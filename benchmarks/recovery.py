"""Does word recovery use the translation? Its held-out loss with that, and with another text."""

import argparse
from dataclasses import replace

import torch

from unicoder.trainer.base.console import markdown
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.packing import pack, to_device
from unicoder.trainer.data.plan import ExampleStreams
from unicoder.trainer.inference.batching import Inference
from unicoder.trainer.objectives import objectives_named

EXAMPLES = 512


def with_other_sentences(examples: list[Example]) -> list[Example]:
    """Gives each example the next longer one of the translations that are in the same language."""
    by_language: dict[int, list[Example]] = {}
    for example in sorted(examples, key=lambda each: len(each.recover_from.tokens)):
        by_language.setdefault(example.recover_from.language, []).append(example)
    return [
        replace(example, recover_from=other.recover_from)
        for own in by_language.values()
        for example, other in zip(own, [*own[1:], own[-2]], strict=True)
    ]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--data", required=True)
    arguments = parser.parse_args()
    dataset, rows = Dataset(arguments.data), []
    for name in arguments.models:
        model = Inference.open(name).model
        model.plan = replace(model.plan, heads=frozenset({"words", "recovery"}))
        model.active, languages = model.plan.heads, model.config.languages
        streams = ExampleStreams(dataset, objectives_named(["wr"]), languages, 0, "held_out")
        true, losses = [streams[pick] for pick in streams.first(EXAMPLES).singles], []
        for examples in (true, with_other_sentences(true)):
            batch = to_device(pack(examples), model.output_bias.device)
            weights = torch.ones(len(languages), device=batch.tokens.device)
            losses.append(f"{model(batch, weights)[0] / len(batch.words.rows):.2f}")
        rows.append([name, *losses])
    print(markdown(["wr loss, given", "the translation", "another sentence"], rows))


if __name__ == "__main__":
    main()

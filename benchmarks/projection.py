"""How well `project` carries labels: entities on Europarl, and answers on XQuAD.

A label that is left out counts as missed. The examples that chose the rules are skipped.
"""

import argparse
import json
import tempfile
from pathlib import Path

import unicoder
from unicoder.trainer.base.console import table
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled_sets import Request
from unicoder.trainer.formats.naming import Named
from unicoder.trainer.formats.tag_schemes import tag_label
from unicoder.trainer.tasks import TASKS
from unicoder.trainer.tasks.tag import Tag

CHOSE_THE_RULES = {"tag": 200, "qa": 225}  # the first sentences; the questions of 8 articles


def items_in(name: str, path: Path) -> list[Item]:
    (items,) = TASKS[name].files.read(path, Named(), Request()).parts.values()
    return items


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["tag", "qa"])
    parser.add_argument("model")
    parser.add_argument("english", type=Path)
    parser.add_argument("translations", type=Path, nargs="+", help="with their gold labels")
    arguments, rows = parser.parse_args(), []
    name = arguments.task
    for gold_file in arguments.translations:
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "out.json")
            result = unicoder.project(arguments.english, gold_file, model=arguments.model, out=out)
            found = {item.id: item.label for item in items_in(name, out)}
        gold = items_in(name, gold_file)[CHOSE_THE_RULES[name] :]
        if name == "tag":
            task = Tag(labels=("O",))
            ours = [found.get(item.id, tag_label(["O"])) for item in gold]
        else:
            task = TASKS[name]
            ours = [json.loads(found.get(item.id, '[[0, ""]]'))[0][1] for item in gold]
        language = gold_file.name.split(".")[1]
        f1 = task.measure([item.label for item in gold], ours, language).percent
        rows.append([language, f"{f1:.1f}", len(result["left_out"]), result["examples"]])
    print(table(["language", "F1", "left out", "of"], rows))


if __name__ == "__main__":
    main()

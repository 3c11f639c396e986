"""Reading the small files that hold settings, or list a corpus."""

from pathlib import Path
from typing import Any

import yaml

from unicoder.errors import UserError
from unicoder.trainer.formats.text import MAX_LINE, open_bytes


class _Loader(yaml.BaseLoader):
    """Leaves every scalar a string: YAML would read Norwegian's `no` as false, and 1:30 as 90."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                problem = f"{key.value} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key.value, str) else None)
        return super().construct_mapping(node, deep)


def settings_bytes(path: Path) -> bytes:
    """Returns a small file's content, which the YAML or JSON parser then decodes."""
    with open_bytes(path) as file:
        content: bytes = file.read(MAX_LINE + 1)
    if len(content) > MAX_LINE:
        raise UserError(f"{path} has over {MAX_LINE:,} characters: not a settings file")
    return content


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(settings_bytes(path), _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise UserError(f"{path} is not UTF-8 text, or is nested too deeply") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `name: value` lines")
    return content

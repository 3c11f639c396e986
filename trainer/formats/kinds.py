"""The kinds of text that a corpus holds."""

from typing import Literal, get_args

Kind = Literal["mono", "parallel", "documents"]
KINDS: tuple[Kind, ...] = get_args(Kind)

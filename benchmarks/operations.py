"""The operations that one rank dispatches in a step of the default recipe.

On a GPU, a small step takes as long as the host needs to dispatch them. Our own C++ kernels count
as one each. Views and allocations cost the host time too, but launch no kernel.
"""

import argparse
import tempfile
from collections import Counter
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.contenders import ours
from unicoder.api.pretrain import pretrain_settings
from unicoder.model.ops import cpu
from unicoder.trainer.base.console import markdown


class Counting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.kernels, self.others = Counter[str](), Counter[str]()

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        is_free = func.is_view or "empty" in name or name == "_unsafe_view"
        (self.others if is_free else self.kernels)[name] += 1
        return func(*args, **kwargs or {})

    def library(self, dtype: torch.dtype, real: Any = cpu.library) -> Any:
        """Stands in for the C++ library, and counts each kernel that is taken from it."""
        kernels = self.kernels

        class Library:
            def __getattr__(self, name: str) -> Any:
                kernel = getattr(real(dtype), name)
                return lambda *arguments: (kernels.update([f"C++ {name}"]), kernel(*arguments))

        return Library()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="prepared data, with text for each objective")
    parser.add_argument("--model", default="base")
    parser.add_argument("--batch-size", type=int, default=16)
    with tempfile.TemporaryDirectory() as out:
        flags = vars(parser.parse_args()) | {"out": out, "translation_start": False}
        steps = ours(pretrain_settings(**flags)[0], None)
        next(steps), next(steps)
        with Counting() as counts, patch.object(cpu, "library", counts.library):
            next(steps)
    commonest = (counts.kernels + counts.others).most_common(30)
    print(markdown(["operation", "calls"], [[name, str(count)] for name, count in commonest]))
    kernels, others = counts.kernels.total(), counts.others.total()
    print(f"{kernels + others:,} operations, of which {kernels:,} compute or copy")


if __name__ == "__main__":
    main()

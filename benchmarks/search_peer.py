"""Trains a search model with `sentence-transformers`' own trainer, for so many CPU-minutes.

It needs the package `datasets`. As in `finetune search`, the token embeddings are frozen.
"""

import argparse
import time
from pathlib import Path
from typing import Any

from datasets import Dataset
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from transformers import TrainerCallback

from unicoder.trainer.formats.search import rows_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("out")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--lr", type=float, default=5e-5)
    arguments = parser.parse_args()

    class Budget(TrainerCallback):
        """Warms up over a tenth of the time, and then lowers the rate in a straight line."""

        def on_pre_optimizer_step(self, *given: Any, optimizer: Any, **_: Any) -> None:
            used = time.process_time() / (60 * arguments.minutes)
            for group in optimizer.param_groups:
                group["lr"] = arguments.lr * max(0, min(10 * used, (1 - used) / 0.9))
            given[2].should_training_stop = used >= 1

    model = SentenceTransformer(arguments.model, device="cpu")
    model[0].auto_model.get_input_embeddings().requires_grad_(False)
    _, queries, documents = zip(*rows_of(arguments.data), strict=True)
    recipe = SentenceTransformerTrainingArguments(
        arguments.out, per_device_train_batch_size=32, num_train_epochs=100, bf16=True,
        use_cpu=True, batch_sampler="no_duplicates", save_strategy="no", logging_steps=20,
        optim="adamw_torch_fused", report_to=[], disable_tqdm=True,
    )  # fmt: skip
    pairs = Dataset.from_dict({"anchor": queries, "positive": documents})
    loss = MultipleNegativesRankingLoss(model)
    trainer = SentenceTransformerTrainer(model, recipe, pairs, loss=loss, callbacks=[Budget()])
    print(f"{trainer.train().global_step} steps")
    model.save(arguments.out)


if __name__ == "__main__":
    main()

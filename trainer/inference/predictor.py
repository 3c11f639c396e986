"""Whatever a fine-tuned model predicts, by its task."""

from collections.abc import Sequence
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.inference.answerer import Answerer
from unicoder.trainer.inference.classifier import Classifier, Texts
from unicoder.trainer.inference.tagger import Tagger

Prediction = dict[str, Any]


class Predictor(Classifier, Tagger, Answerer):
    """Takes raw text for any task."""

    def predictions(self, texts: Sequence[Texts], lang: str | None) -> list[Prediction]:
        """Returns a record for each text, or for each pair such as a question and its passage."""
        task, labels = self.model.config.task, self.labels
        if isinstance(texts, str):
            raise TypeError("give a list of texts, not one string")
        rows = [[text] if isinstance(text, str) else text for text in texts]
        if task == "qa":
            if any(len(row) != 2 for row in rows):
                raise UserError("this model answers questions; give each with its passage")
            return self.answer(rows, lang)
        if task == "tag":
            return self.find_tags([row[0] for row in rows], lang)
        outputs = self.probabilities(rows, lang)
        if task == "scores":
            return [{"score": round(float(score), 4)} for (score,) in outputs]
        if task == "multilabel":
            chosen = (
                {label: round(float(p), 4) for label, p in zip(labels, row, strict=True) if p > 0.5}
                for row in outputs
            )
            return [{"labels": list(own), "probabilities": list(own.values())} for own in chosen]
        return [
            {"label": labels[row.argmax()], "probability": round(float(row.max()), 4)}
            for row in outputs
        ]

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
        task = self.model.config.task
        if isinstance(texts, str):
            raise TypeError("give a list of texts, not one string")
        rows = [[text] if isinstance(text, str) else text for text in texts]
        if task == "qa":
            if any(len(row) != 2 for row in rows):
                raise UserError("this model answers questions; give each with its passage")
            return self.answer(rows, lang)
        if task == "tag":
            return self.find_tags([row[0] for row in rows], lang)
        outputs, counts = self.classify(rows, lang)
        return [
            self._record(output) | ({"windows": count} if count > 1 else {})
            for output, count in zip(outputs.tolist(), counts, strict=True)
        ]

    def _record(self, output: list[float]) -> Prediction:
        task, by_label = self.model.config.task, dict(zip(self.labels, output, strict=True))
        if task == "scores":
            return {"score": round(output[0], 4)}
        if task == "multilabel":
            chosen = {label: round(p, 4) for label, p in by_label.items() if p > 0.5}
            return {"labels": list(chosen), "probabilities": list(chosen.values())}
        label = max(by_label, key=by_label.__getitem__)
        return {"label": label, "probability": round(by_label[label], 4)}

"""Notices a fine-tuning run whose loss has fallen back to chance, or has never left it."""

from collections import deque
from math import ceil
from statistics import fmean, median

# Shares of the loss of guessing. Above the first a model is at chance. It has clearly learnt once a
# whole window lies below the second, which a few easy batches cannot feign.
AT_CHANCE, LEARNT = 0.97, 0.8
WINDOW, MOSTLY = 10, 8  # the latest losses that are judged, and how many at chance are a collapse
# Each of those losses is a mean over enough steps to have so many examples, and to give the run no
# more than so many losses. Among more, noise alone would sooner or later look like a collapse.
FEWEST_EXAMPLES, MOST_LOSSES = 32, 150
PATIENCE = 150  # a run has half of its steps to leave chance, but at least so many
FEWEST_WINDOWS = 5  # seen since a run has resumed, before it is said never to have left chance


class ChanceWatch:
    """Takes the loss of every step. `finding` then says why the run should not go on, if so."""

    def __init__(self, guessing: float, steps: int, batch_size: int) -> None:
        self._guessing, self._steps = guessing, steps
        self._averaged = ceil(max(FEWEST_EXAMPLES / batch_size, steps / MOST_LOSSES))
        self._pending: list[float] = []
        self._window, self._seen = deque[float](maxlen=WINDOW), 0
        self._has_learnt = self._has_left_chance = False
        self.finding = ""

    def gives_up(self, step: int, loss: float) -> bool:
        self._pending.append(loss)
        if len(self._pending) < self._averaged:
            return False
        self._window.append(fmean(self._pending))
        self._pending, self._seen = [], self._seen + 1
        if self._seen < WINDOW:
            return False
        recent, chance = fmean(self._window), AT_CHANCE * self._guessing
        self._has_learnt |= max(self._window) < LEARNT * self._guessing
        self._has_left_chance |= recent < chance
        is_due = max(self._steps // 2, PATIENCE) <= step < self._steps
        figures = f"({median(self._window):.2f}, where guessing gives {self._guessing:.2f})"
        if self._has_learnt and sum(each >= chance for each in self._window) >= MOSTLY:
            self.finding = f"by step {step} the loss has gone back to chance {figures}"
        elif is_due and self._seen >= FEWEST_WINDOWS * WINDOW and not self._has_left_chance:
            self.finding = f"after {step} steps the loss is still at chance {figures}"
        return bool(self.finding)

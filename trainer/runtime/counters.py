"""The engine's state that is not a tensor."""

from dataclasses import dataclass, field


@dataclass
class Counters:
    """The counts of steps taken and skipped, and the state of fp16's loss scaler."""

    updates: int = 0  # Adam's own count of steps
    skipped: int = 0
    skipped_in_a_row: int = 0
    loss_scaler: dict[str, int | float] = field(default_factory=dict)

    def count(self, finite: bool) -> None:
        """Records one step, which was taken if its gradient was `finite` and skipped if not."""
        self.updates += finite
        self.skipped += not finite
        self.skipped_in_a_row = 0 if finite else self.skipped_in_a_row + 1

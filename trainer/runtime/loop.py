"""The training loop."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.trainer.base.console import duration, progress
from unicoder.trainer.data.loader import LocalBatch
from unicoder.trainer.runtime import hardware
from unicoder.trainer.runtime.held_out import held_out, held_out_lines
from unicoder.trainer.runtime.monitor import Meter, profiler
from unicoder.trainer.runtime.run import Run
from unicoder.trainer.runtime.stopping import Clock, Stop

SAVE_GRACE = 20  # seconds that a crashing rank gives to a checkpoint that is being written


class Task(Protocol):
    """What the loop trains on: its batches, its loss weights, and what it reports."""

    def load(self, step: int) -> LocalBatch:
        """Builds this rank's slice of a step. It runs in a worker process."""

    def weights(self, targets: Tensor) -> Tensor:
        """Returns each group's weight for one target, from the counts in the global batch."""

    def report(self, totals: Tensor, targets: Tensor) -> dict[str, float]:
        """Returns losses and accuracies, from the global batch's sums and counts."""

    def evaluates(self, step: int) -> bool: ...

    def evaluate(self, run: Run) -> dict[str, float]: ...


@dataclass(frozen=True)
class Loop:
    run: Run
    task: Task
    loads: Iterator[LocalBatch]  # this rank's slice of each step that is left
    rate: Callable[[int], float]
    clock: Clock
    meter: Meter
    save_at_end: bool = True  # so that the run can be extended
    gives_up: Callable[[int, float], bool] | None = None  # is given each step and its loss

    def train(self) -> Stop:
        run, settings, cluster = self.run, self.run.settings, self.run.engine.cluster
        steps = range(run.step + 1, settings.steps + 1)
        has_bar, first_held_out = cluster.is_leader and sys.stderr.isatty(), None
        with self._finishing_the_save(), self._profiler() as profile:
            for step in progress(steps, len(steps), "training") if has_bar else steps:
                totals, targets = self.step(step, self._next())
                if profile:
                    profile.step()

                evaluate = self.task.evaluates(step)
                if evaluate or step in (1, settings.steps) or step % settings.log_every == 0:
                    values = self._measure(totals, targets)
                    self._announce(step, values)
                    values |= self._evaluate() if evaluate else {}
                    run.log(values)
                    if now := held_out(step, values):
                        first_held_out = first_held_out or now
                        for name, text in held_out_lines(now, first_held_out).items():
                            cluster.say(f"{name} {text}")

                healthy = self._check_health()
                if self.gives_up and self.gives_up(step, self._loss(totals, targets)):
                    break
                if (stop := self._save_or_stop(step, healthy)) and step < settings.steps:
                    return stop
        return Stop.NO

    def _save_or_stop(self, step: int, healthy: bool) -> Stop:
        run, settings, agree = self.run, self.run.settings, self.run.engine.cluster.highest
        reason = self.clock.reason_to_stop(run.saving_seconds)
        writing = bool(run.saving and run.saving.thread.is_alive())
        stop, overdue, writing_anywhere = agree(reason, self.clock.save_is_due(), writing)
        if not writing_anywhere:
            run.finish_saving()  # which raises if it has failed
        due = overdue or (settings.save_every and step % settings.save_every == 0)
        before_decay = step == settings.turning_step and run.engine.counters.updates
        needed = before_decay or (self.save_at_end and step == settings.steps)
        if stop or needed or (due and healthy):
            run.begin_saving()
            self.clock.saved()
            (stop,) = agree(max(stop, self.clock.reason_to_stop()))  # a signal during the copy
        return Stop(stop)

    @contextmanager
    def _finishing_the_save(self) -> Iterator[None]:
        """However the loop ends, a checkpoint that has been begun is not thrown away."""
        try:
            yield
        except UserError:  # which all ranks raise together
            self.run.finish_saving()
            raise
        except Exception:
            if self.run.saving:
                self.run.saving.thread.join(SAVE_GRACE)
            raise
        self.run.finish_saving()

    def _next(self) -> LocalBatch:
        with self._saving_if_it_fails(), self.meter.timing("data"):
            return self.run.engine.cluster.together(lambda: next(self.loads))

    @contextmanager
    def _saving_if_it_fails(self) -> Iterator[None]:
        """Saves before an error ends the run, so that a bad shard costs no steps."""
        try:
            yield
        except UserError:
            self.run.begin_saving()  # which `_finishing_the_save` waits for
            raise

    def step(self, step: int, load: LocalBatch) -> tuple[Tensor, Tensor]:
        run, cluster = self.run, self.run.engine.cluster
        with self.meter.timing("step"):
            counts = cluster.sum(torch.cat([load.cost, load.targets.flatten()]))
            tokens, attended, words = counts[:3].tolist()
            targets = counts[3:].view_as(load.targets)
            # Dropout, like the batch, depends on the step and not on the history.
            seed = np.random.SeedSequence([run.settings.seed, step, cluster.data_rank])
            torch.manual_seed(int(seed.generate_state(1)[0]))
            weights = self.task.weights(targets)
            totals = run.engine.step(load.batches, weights, self.rate(step), load.shard_offsets)
        self.meter.add(tokens, run.model.flops(tokens, attended, words))
        run.step, run.tokens = step, run.tokens + tokens
        return totals, targets

    def _loss(self, totals: Tensor, targets: Tensor) -> float:
        return self.task.report(self.run.engine.cluster.sum(totals), targets)["loss"]

    def _measure(self, totals: Tensor, targets: Tensor) -> dict[str, float]:
        engine = self.run.engine
        with self.meter.timing("step"):  # this waits for the device to finish the step
            totals = engine.cluster.sum(totals)
        return {
            **self.task.report(totals, targets),
            "lr": self.rate(self.run.step),
            "grad_norm": float("nan" if engine.counters.skipped_in_a_row else engine.grad_norm),
            "loss_scale": engine.loss_scale,
            "skipped_steps": engine.counters.skipped,
            "tokens": self.run.tokens,
            **self.meter.read(),
            "memory_gb": hardware.peak_memory(engine.cluster.device) / 1e9,
        }

    def _announce(self, step: int, values: dict[str, float]) -> None:
        steps, say = self.run.settings.steps, self.run.engine.cluster.say
        speed = f"{values['tokens_per_second']:,.0f} tokens/s"
        left = duration((steps - step) * values["seconds_per_step"])
        say(f"step {step}/{steps}: loss {values['loss']:.3f}, {speed}, {left} left")

    def _evaluate(self) -> dict[str, float]:
        with self._saving_if_it_fails():
            return self.task.evaluate(self.run)

    def _check_health(self) -> bool:
        """Says whether the last step was finite. If not, no checkpoint may push out a good one."""
        skipped = self.run.engine.counters.skipped_in_a_row

        def refuse() -> None:
            raise UserError(
                f"the last {skipped} steps, up to {self.run.step}, had non-finite gradients. Any "
                "checkpoints are from before them: resume with a lower --lr, or another --precision"
            )

        learnt_nothing = (
            self.run.step == self.run.settings.steps and not self.run.engine.counters.updates
        )
        if skipped >= self.run.settings.max_skipped or learnt_nothing:
            self.run.engine.cluster.by_leader(refuse)
        return not skipped

    def _profiler(self) -> AbstractContextManager[torch.profiler.profile | None]:
        settings = self.run.settings
        is_wanted = settings.profile and self.run.engine.cluster.is_leader
        return profiler(settings.profile, settings.out) if is_wanted else nullcontext()

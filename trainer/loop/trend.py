"""Follows the training loss in windows of steps, to see a model learn and then fall back."""

import math

from pydantic import BaseModel

from ..evaluation.assessment import Estimate

_WINDOW_STEPS, _MIN_STEPS = 50, 10
_LASTING_WINDOWS = 3
# A model has learnt once it saves this share of the trivial model's loss.
_MIN_GAIN = 0.05
# It has fallen if it gives back over half of that gain, and is near its best within a tenth of it.
FALLEN, NEAR = 0.5, 0.1


class TrendState(BaseModel):
    """Checkpoints store this, so its fields keep their names."""

    losses: list[float] = []
    """Of the window that is not yet full."""
    latest: Estimate | None = None
    best: Estimate | None = None
    best_step: int = 0
    fallen_windows: int = 0
    is_near_best: bool = True


class LossTrend:
    def __init__(self, trivial_loss: float, state: TrendState) -> None:
        self.trivial_loss, self.state = trivial_loss, state

    @property
    def has_learnt(self) -> bool:
        best = self.state.best
        return bool(best and best.at_most < self.trivial_loss - _MIN_GAIN * abs(self.trivial_loss))

    @property
    def is_fallen(self) -> bool:
        return self.state.fallen_windows > 0

    @property
    def has_fallen_for_good(self) -> bool:
        return self.state.fallen_windows >= _LASTING_WINDOWS

    def observe(self, step: int, loss: float, *, is_last: bool) -> bool:
        """Returns True if this step ends a window in which the loss was near its best."""
        state = self.state
        if math.isfinite(loss):  # capped, so that one spike cannot spoil its window
            state.losses.append(min(loss, self.trivial_loss + 2 * abs(self.trivial_loss)))
        if (step % _WINDOW_STEPS and not is_last) or len(state.losses) < _MIN_STEPS:
            return False
        state.latest, state.losses = Estimate.of(state.losses), []
        if not state.best or state.latest.at_most < state.best.at_most:
            state.best, state.best_step = state.latest, step
        gain, fall = self.trivial_loss - state.best.mean, state.latest.minus(state.best)
        is_fallen = self.has_learnt and fall.at_least > FALLEN * gain
        state.fallen_windows = state.fallen_windows + 1 if is_fallen else 0
        state.is_near_best = not self.has_learnt or fall.mean <= max(NEAR * gain, fall.error)
        return state.is_near_best

    def describe_fall(self) -> str:
        latest, best = self.state.latest, self.state.best
        assert latest
        assert best
        return (
            f"The training loss has risen to {latest.mean:.3g}, from {best.mean:.3g} at step "
            f"{self.state.best_step}. With nothing learnt it would be {self.trivial_loss:.3g}."
        )

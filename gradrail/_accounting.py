"""Privacy accounting for DP-SGD, with dp-accounting's privacy loss distributions.

Two data sets are neighbours if they differ in that one example is blank in one of them. A blank
example has no gradient, so the sum of clipped gradients moves by at most `privacy.clip`.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import dp_accounting as dp
from dp_accounting.pld import privacy_loss_distribution as losses
from scipy.optimize import brentq
from scipy.stats import binom

from ._composition import Losses, epsilon_for
from ._protocol import Discovery, Ledger, Spend
from ._spec import Spec
from ._spec.privacy import MAX_NOISE, MIN_NOISE
from .errors import SpecError

MAX_UPDATES = 10_000_000
# ε is computed only at step counts that differ by this ratio. A step reports the next count's ε.
_MARK_RATIO = 1.1
# Step counts are rounded up to this many significant bits. ε then rises between counts by more than
# its rounding error, so it is monotone, which the binary searches need.
_COUNT_BITS = 13
# The most points in one update's loss distribution. This many take about a second to compute.
_MAX_GRID_POINTS = 100_000
_DISCOVERY_DELTA_SHARE = 0.5


def open_ledger(
    spec: Spec, earlier: Sequence[Spend] = (), inherited: Discovery | None = None
) -> tuple[Spec, Ledger]:
    """Returns the spec with δ and the noise filled in, and a ledger of the steps it may take.

    `privacy.examples` must be known. `earlier` and `inherited` are of the jobs it was forked from.
    """
    privacy, per_step = spec.privacy, spec.data_updates_per_step
    assert privacy
    assert privacy.examples
    planned, rate = spec.steps * per_step, spec.batch_size / privacy.examples
    if planned > MAX_UPDATES and not privacy.noise_multiplier:
        raise SpecError.at(
            "steps",
            f"a private job makes at most {MAX_UPDATES:,} updates from its data, and this would "
            f"make {planned:,}. Use fewer steps and a larger batch.",
        )
    delta = privacy.delta or min(1e-5, 0.1 / privacy.examples)
    discovery, discovers = inherited, bool(privacy.discovery and not spec.init_from)
    if discovers:
        noise = dp.get_sigma_gaussian(privacy.epsilon, delta) / math.sqrt(privacy.discovery)
        discovery = Discovery(noise_multiplier=noise, delta=_DISCOVERY_DELTA_SHARE * delta)
        # To the accountant, it is one step on a batch of all examples.
        sizes = dict.fromkeys(("examples", "batch_size", "max_batch_size"), privacy.examples)
        earlier = [Spend(**sizes, noise_multiplier=noise, updates_per_step=1, steps=1)]
    if discovery and discovery.delta >= delta:
        raise SpecError.at(
            "privacy.delta",
            f"the job that this one is forked from has spent {discovery.delta:g} of it. Raise it.",
        )
    ledger = Ledger(
        budget=privacy.epsilon,
        delta=delta - (discovery.delta if discovery else 0),
        discovery=discovery,
        may_discover=discovers,
        # More updates need a finer grid, because each one's loss is rounded up to it.
        interval=privacy.epsilon / min(max(20 * math.sqrt(planned), 2000), 20_000),
        earlier=list(earlier),
        own=Spend(
            examples=privacy.examples,
            batch_size=spec.batch_size,
            max_batch_size=_max_batch_size(privacy.examples, rate, delta, planned),
            noise_multiplier=privacy.noise_multiplier or MAX_NOISE,
            updates_per_step=per_step,
        ),
    )
    _charge_ancestors(ledger)
    noise = privacy.noise_multiplier or _calibrated(ledger.model_dump_json(), spec.steps)
    ledger = _with_noise(ledger, noise)
    is_exact = not privacy.noise_multiplier and ledger.own.noise_multiplier > MIN_NOISE
    ledger.allowed_steps = spec.steps if is_exact else Accountant(ledger).most_steps()
    if not ledger.allowed_steps:
        raise SpecError.at(
            "privacy.noise_multiplier",
            f"with {ledger.own.noise_multiplier:g}, one step would spend more than the budget. "
            "Raise it, or leave it out.",
        )
    settled = {"delta": delta, "noise_multiplier": ledger.own.noise_multiplier}
    return spec.model_copy(update={"privacy": privacy.model_copy(update=settled)}), ledger


def spent_together(ledger: Ledger, jobs: int) -> tuple[float, float]:
    """Returns the ε and δ of that many jobs with this ledger, if each uses all its steps.

    What they inherit is spent once, but each that finds its table's columns pays for that.
    """
    discoveries = jobs if ledger.may_discover else 1
    total = ledger.model_copy(deep=True)
    total.interval *= math.sqrt(jobs)  # a coarser grid keeps it quick, and can only overstate ε
    for spend in total.earlier:
        spend.steps *= discoveries
    set_aside = discoveries * ledger.discovery.delta if ledger.discovery else 0
    return Accountant(total).epsilon(jobs * ledger.allowed_steps), ledger.delta + set_aside


def _max_batch_size(examples: int, rate: float, delta: float, updates: int) -> int:
    """Returns a batch size that is exceeded so seldom that truncation costs almost no privacy.

    An example loses more privacy in a truncated batch, so the chance that it is ever in one must be
    small compared with δ.
    """
    chance = min(1e-6, delta / max(updates * rate, 10))
    # `binom.isf` would be imprecise this far out in the tail.
    sizes = range(1, examples + 1)
    return sizes[bisect_left(sizes, True, key=lambda n: binom.sf(n, examples, rate) <= chance)]


class Accountant:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.epsilon = cache(self._epsilon)
        """Returns ε after this many of the job's own steps, including what its ancestors spent."""

    def bound(self, steps: int, planned: int) -> float:
        """Returns a bound on `epsilon(steps)`, exact at the planned and the last allowed step."""
        last = self.allowed_steps
        marks = sorted({last, *(math.ceil(planned * _MARK_RATIO**n) for n in range(-220, 220))})
        return max(self.epsilon(marks[bisect_left(marks, steps)]), self._ledger.epsilon)

    @cached_property
    def allowed_steps(self) -> int:
        """Returns the ledger's allowed steps, or fewer if those would exceed the budget.

        That happens with a ledger from a release that understated ε for a very small δ.
        """
        stored = self._ledger.allowed_steps
        return stored if self.epsilon(stored) <= self._ledger.budget else self.most_steps()

    def most_steps(self) -> int:
        """Returns the most steps that fit the budget.

        The search doubles upwards before it bisects, because a large ε is slow to compute.
        """
        limit, high = MAX_UPDATES // self._ledger.own.updates_per_step, 1
        while high < limit and self.epsilon(high) <= self._ledger.budget:
            high *= 2
        counts = range(min(high, limit) + 1)
        return bisect_right(counts, self._ledger.budget, lo=high // 2 + 1, key=self.epsilon) - 1

    def _epsilon(self, steps: int) -> float:
        unit = 2 ** max(steps.bit_length() - _COUNT_BITS, 0)
        updates = math.ceil(steps / unit) * unit * self._ledger.own.updates_per_step
        uses = [*self._inherited, *([(self._one_update, updates)] if steps else [])]
        if not uses:
            return 0.0
        delta, interval = self._ledger.delta, self._ledger.interval
        return max(
            epsilon_for(delta, [(both[way], count) for both, count in uses], interval)
            for way in (0, 1)
        )

    @cached_property
    def _one_update(self) -> tuple[Losses, Losses]:
        return Losses.of(self._distribution(self._ledger.own))

    @cached_property
    def _inherited(self) -> list[tuple[tuple[Losses, Losses], int]]:
        return [
            (Losses.of(self._distribution(spend)), spend.steps * spend.updates_per_step)
            for spend in self._ledger.earlier
        ]

    def _distribution(self, spend: Spend) -> Any:
        """Returns one update's privacy loss distribution, built as `PLDAccountant` builds it.

        `PLDAccountant` itself would rebuild it for every step count.
        """
        if spend.batch_size == spend.examples:
            return losses.from_gaussian_mechanism(
                spend.noise_multiplier, value_discretization_interval=self._ledger.interval
            )
        return losses.from_truncated_subsampled_gaussian_mechanism(
            dataset_size=spend.examples,
            sampling_probability=spend.batch_size / spend.examples,
            truncated_batch_size=spend.max_batch_size,
            noise_multiplier=spend.noise_multiplier,
            value_discretization_interval=self._ledger.interval,
            neighboring_relation=dp.NeighboringRelation.REPLACE_SPECIAL,
        )


def _with_noise(ledger: Ledger, noise: float) -> Ledger:
    """Returns a copy of the ledger with this noise, and a grid coarse enough to be quick.

    That is safe, because a coarser grid can only overstate ε.
    """

    def span(spend: Spend) -> float:
        """Returns the width of the range of losses within ten standard deviations.

        It allows for a truncated batch, which doubles the sensitivity.
        """
        shift = 2 / spend.noise_multiplier
        return 2 * (10 * shift + shift**2 / 2 + math.log(spend.batch_size / spend.examples))

    ledger = ledger.model_copy(deep=True)
    ledger.own.noise_multiplier = noise
    widest = max(map(span, [ledger.own, *ledger.earlier]))
    ledger.interval = max(ledger.interval, widest / _MAX_GRID_POINTS)
    return ledger


def _charge_ancestors(ledger: Ledger) -> None:
    """Stores the ancestors' ε in the ledger, and raises if it leaves too little of the budget."""
    if not ledger.earlier:
        return
    # The grid is sized for what the ancestors spent, which may be thousands of times this budget.
    spent = max(spend.epsilon for spend in ledger.earlier)
    coarse = _with_noise(ledger, ledger.own.noise_multiplier)
    coarse.interval = max(coarse.interval, spent / 20_000)
    ledger.epsilon = Accountant(coarse).epsilon(0)
    if ledger.epsilon >= 0.99 * ledger.budget:
        raise SpecError.at(
            "privacy.epsilon",
            f"the jobs that this one is forked from have spent {ledger.epsilon:.3g}, which leaves "
            f"nothing of {ledger.budget:g}. The budget covers them all, so raise it.",
        )


@lru_cache(maxsize=64)  # this takes seconds, and dry runs and sweeps repeat it
def _calibrated(ledger_json: str, steps: int) -> float:
    """Returns the least noise, to about three digits, with which the steps fit the budget."""
    ledger = Ledger.model_validate_json(ledger_json)

    @cache
    def excess(noise: float) -> float:
        return min(Accountant(_with_noise(ledger, noise)).epsilon(steps) / ledger.budget, 1e3) - 1

    # Far too little noise is slow to account for, so the search starts from a quick estimate.
    low = high = _estimate(ledger, steps)
    while excess(high) > 0:
        if high == MAX_NOISE:
            raise SpecError.at(
                "privacy.epsilon",
                f"no amount of noise fits {steps:,} steps in {ledger.budget:g}. Raise it or "
                "`privacy.delta`, or use fewer steps.",
            )
        low, high = high, min(1.5 * high, MAX_NOISE)
    while excess(low) <= 0:
        if low == MIN_NOISE:
            return low
        low, high = max(0.88 * low, MIN_NOISE), low
    noise = float(f"{brentq(excess, low, high, rtol=5e-4) * 1.0005:.4g}")
    while excess(noise) > 0:
        noise = float(f"{noise * 1.002:.4g}")
    return min(noise, MAX_NOISE)


def _estimate(ledger: Ledger, steps: int) -> float:
    """Estimates the noise with Rényi DP at a few orders, ignoring truncation and ancestors."""
    own, orders = ledger.own, [2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024]
    sampled = partial(dp.PoissonSampledDpEvent, own.batch_size / own.examples)

    def fits(noise: float) -> bool:
        event, updates = sampled(dp.GaussianDpEvent(noise)), steps * own.updates_per_step
        spent = dp.rdp.RdpAccountant(orders).compose(event, updates).get_epsilon(ledger.delta)
        return bool(spent <= ledger.budget)

    ladder = [min(MIN_NOISE * 1.05**n, MAX_NOISE) for n in range(215)]
    return ladder[bisect_left(ladder, True, hi=len(ladder) - 1, key=fits)]

"""Chooses the incidents to diagnose, and ends the attempt if a diagnosis calls for that."""

from collections.abc import Iterator, Sequence

from gradrail._protocol import Applied, Diagnosed, Ended, Raised
from gradrail._spec.data import MAX_EXCLUDED
from gradrail.resources import Alert, Diagnosis

from ..data.inspection import Finding
from ..diagnosis.causes import Incident
from ..diagnosis.wording import advice
from .guard import Guard
from .incidents import Investigator
from .metrics import StepMetrics
from .runner import StepRunner

# A diagnosis pauses training. So after this many, only the 8th, 16th, 32nd... incident gets one.
_ALWAYS_DIAGNOSED = 5
_RARE_CULPRITS = 2
# The guard excludes at most this share of the examples, or else this number.
_MAX_EXCLUDED_SHARE, _FEW_EXCLUDED = 0.05, 10


class Triage:
    def __init__(self, runner: StepRunner, guard: Guard) -> None:
        self._data, self._schedule, self._guard = runner.task.data, runner.schedule, guard
        self._spec, self._investigator = runner.schedule.initial, Investigator(runner)
        self._is_excluding = self._spec.guard.on_bad_example == "exclude"
        self._waiting: list[Incident] = []
        self._trouble_began: Incident | None = None
        self._last_diagnosis: Diagnosis | None = None
        self.ending: Ended | None = None
        """Set once the attempt must end, because it has diverged or has met a bad example."""

    def report_data(self, findings: Sequence[Finding]) -> Iterator[Raised | Diagnosed]:
        """Call it before step 1. If the data has strays, the first finding is about them."""
        for place, (message, _) in enumerate(findings):
            link = 0 if self._data.strays and not place else None
            yield _bad_data(0, message, link)
        if self._data.strays:
            yield Diagnosed(diagnosis=self._investigator.weigh_strays(findings[0].message))

    def exclude_strays(self, first_step: int) -> None:
        self._exclude(self._data.strays, first_step, diagnosis=0)

    def check_tuning(self, applied: Applied) -> Iterator[Raised]:
        """The server does not know how many examples there are, so it cannot refuse this itself."""
        then, now = (self._schedule.spec_at(applied.step - n).data.exclude for n in (1, 0))
        count = len(self._data.examples)
        if (unknown := [i for i in set(now) - set(then) if i >= count]) and not self._spec.privacy:
            yield _bad_data(
                applied.step,
                f"data.exclude: there is no example {min(unknown)}, so that is ignored. The "
                f"{count:,} examples are counted from 0.",
            )

    def observe(self, metrics: StepMetrics, *, is_declining: bool) -> list[Alert]:
        """Shows a step to the guard and returns its alerts, linked to the diagnoses to come."""
        network = metrics.fault.network if metrics.fault else self._spec.networks[0]
        # Bad examples cannot be common after many sound batches. And a model that is already
        # getting worse fails on some examples before the others.
        most = 0 if is_declining else _RARE_CULPRITS if self._guard.is_settled else None
        incident = Incident(metrics.step, network, self._guard.limits(), "step", most)
        alerts, state = self._guard.observe(metrics), self._guard.state
        if state.streak <= 1 or not self._trouble_began:
            self._trouble_began = incident
        for alert in (alert for alert in alerts if alert.kind in ("nan", "spike")):
            count = state.incidents = state.incidents + 1
            if count <= _ALWAYS_DIAGNOSED or count.bit_count() == 1 or self._is_excluding:
                alert.diagnosis = metrics.step
                self._waiting.append(incident)
            alert.message += f" `gradrail explain JOB --step {metrics.step}` gives the cause."
        return alerts

    def diagnose_waiting(self) -> Iterator[Diagnosed]:
        while self._waiting and not self.ending:
            yield from self._diagnose(self._waiting.pop(0))

    def diverge(self, reason: str, sound_through: int | None) -> Iterator[Diagnosed]:
        """Ends the attempt with the advice of a diagnosis. `sound_through` is for a slow fall.

        An incident that has been explained since the trouble began is taken for its cause.
        """
        assert self._trouble_began
        last = self._last_diagnosis
        if sound_through is None:
            is_explained = last and last.step >= self._trouble_began.step
        else:
            is_explained = last and last.step > sound_through and last.cause != "unknown"
        if not is_explained:
            yield from self._diagnose(self._trouble_began._replace(symptom="decline"))
        assert self._last_diagnosis
        self.ending = self.ending or Ended(
            outcome="diverged",
            message=reason,
            advice=advice(self._last_diagnosis),
            diagnosis=self._last_diagnosis.step,
            sound_through=sound_through,
        )

    def _diagnose(self, incident: Incident) -> Iterator[Diagnosed]:
        found = self._last_diagnosis = self._investigator.investigate(incident)
        yield Diagnosed(diagnosis=found)
        if found.cause == "data":
            self._exclude([example.index for example in found.examples], found.step, found.step)

    def _exclude(self, examples: list[int], step: int, diagnosis: int) -> None:
        """Ends the attempt so that the server excludes these examples, if the spec wants that."""
        excluded, data = set(self._schedule.spec_at(step).data.exclude), self._data
        most = max(int(_MAX_EXCLUDED_SHARE * len(data.examples)), _FEW_EXCLUDED)
        room = min(most, MAX_EXCLUDED, len(data.training) // 2) - len(excluded)
        new = [index for index in examples if index not in excluded][: max(room, 0)]
        if self._is_excluding and new:
            names = data.names_of(new)
            self.ending = Ended(
                outcome="bad_examples", message=names, examples=new, diagnosis=diagnosis
            )


def _bad_data(step: int, message: str, diagnosis: int | None = None) -> Raised:
    alert = Alert(
        kind="bad_data", severity="warning", step=step, message=message, diagnosis=diagnosis
    )
    return Raised(alert=alert)

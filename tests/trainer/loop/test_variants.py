"""Choosing among an engine's variants, with engines whose steps only move a clock."""

from types import SimpleNamespace

import pytest

from gradrail._protocol import STATE_FILE, WorkerConfig
from gradrail.trainer.checkpoints import format2
from gradrail.trainer.engines import load_backend
from gradrail.trainer.loop import variants
from tests.support.specs import AGREEMENT, tiny_classifier, untimed
from tests.support.training import Run, assert_runs_agree


@pytest.fixture
def choose(monkeypatch, tmp_path):
    clock = [0.0]
    monkeypatch.setattr(variants, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def choose(steps, **seconds):
        made = []

        def make_engine(name):
            made.append(name)
            costs = iter([5, *[seconds[name]] * 99])  # the first step compiles
            return SimpleNamespace(dry_run=lambda _: clock.insert(0, clock[0] + next(costs)))

        return variants.fastest(make_engine, [*seconds], None, steps, tmp_path / "memory")[1], made

    return choose


def test_a_clearly_faster_variant_wins_and_is_not_timed_again(choose):
    assert choose(10_000, usual=0.1, other=0.08) == ("other", ["usual", "other"])
    assert choose(10, usual=0.1, other=0.2) == ("other", ["other"])


@pytest.mark.parametrize(
    ("steps", "usual", "other", "timed"),
    [(10_000, 0.1, 0.098, 2), (1000, 0.1, 0.01, 1), (10**6, 0.005, 0.001, 1)],
)
def test_a_near_tie_a_short_job_or_a_tiny_step_keeps_the_usual(choose, steps, usual, other, timed):
    chosen, made = choose(steps, usual=usual, other=other)
    assert (chosen, len(made)) == ("usual", timed)


def test_a_job_keeps_its_variant_on_a_worker_that_would_choose_another(tmp_path, monkeypatch):
    spec = tiny_classifier(**AGREEMENT, model={"architecture": "mlp"}, checkpoints={"every": 5})
    usual, made = Run(spec, tmp_path / "usual"), []
    make_engine, config = load_backend().make_engine, WorkerConfig(cache=tmp_path)
    monkeypatch.setattr(
        load_backend(), "make_engine", lambda *it: made.append(it[4]) or make_engine(*it)
    )
    with monkeypatch.context() as patch:
        patch.setattr(variants, "fastest", lambda make, names, *_: (make(names[1]), names[1]))
        first = Run(spec, tmp_path / "first", worker_config=config)
    resumed = Run(spec, tmp_path / "resumed", after=(first, 5))
    stored = (format2.read(it.folder / "10" / STATE_FILE).metadata for it in (usual, resumed))
    assert [it.variant == made[0] for it in stored] == [False, True]
    assert made == [made[0]] * 2
    assert untimed(resumed.steps) == untimed(first.steps[5:])
    assert_runs_agree(first, usual)

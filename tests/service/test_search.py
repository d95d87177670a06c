import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from gradrail import ApiError, SpecError
from gradrail._config import Hosting
from gradrail._spec import parse_spec
from gradrail._spec.search import Search, default_space, parse_space
from gradrail.service import groups, views
from gradrail.service.queue import steering
from gradrail.service.refusals import Conflict, NotFound
from gradrail.service.search import planning, running
from gradrail.service.server import open_service
from tests.support.jobs import JOBS, write_job
from tests.support.searching import RATE, SPACE, SPEC, finish_ruined, loss, play, play_all
from tests.support.specs import tiny, tiny_classifier
from tests.support.stand_in import StandIn

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def start(service):
    return lambda spec=SPEC, **search: running.start(
        service, spec, Search(**{"space": SPACE} | search)
    )[0]


def outcomes(group):
    return [trial.outcome for trial in group.search.trials]


def test_a_search_finds_the_best_rate_and_stops_the_trials_that_are_behind(service, worker, start):
    group = play_all(service, worker, start({**SPEC, "publish_as": "best"}, trials=24))
    assert (group.state, len(group.jobs)) == ("finished", 24)
    assert group.jobs[0].overrides == {RATE: 1e-4, "seed": 0}, "the spec's own values come first"
    by_outcome = {trial.outcome: group.jobs[trial.number - 1] for trial in group.search.trials}
    assert {it: (job.state, job.reason_code) for it, job in by_outcome.items()} == {
        "scored": ("succeeded", "completed"),
        "pruned": ("cancelled", "pruned"),
        "diverged": ("failed", "diverged"),
    }
    assert by_outcome["pruned"].step < 100
    assert f"at {by_outcome['pruned'].latest['eval/loss']:.4g}" in by_outcome["pruned"].reason
    assert sum(job.step for job in group.jobs) < 0.7 * 2400

    best = min(group.jobs, key=lambda job: loss(job.spec, 100))
    assert group.best == best.id == views.model(service, "best").id
    assert group.search.advice is None
    assert 0.005 < best.overrides[RATE] < 0.02
    assert [job.id for job in group.jobs if job.published] == [best.id]
    assert group.search.importances[RATE] > 2 * group.search.importances["seed"]
    copied = parse_spec(group.search.best_spec)
    assert (copied.optimizer.learning_rate, copied.guard.on_divergence) == (
        best.overrides[RATE],
        "rollback",
    )


@sqlite_only
def test_a_search_reaches_the_end_of_a_range_and_says_so(service, worker, start):
    group = play_all(service, worker, start(trials=12, space={RATE: {"log": [1e-6, 1e-3]}}))
    assert group.search.best_spec["optimizer"]["learning_rate"] == 1e-3
    assert f"end of the range of `{RATE}`" in group.search.advice


@sqlite_only
def test_two_trials_that_start_well_by_luck_do_not_stop_all_others(service, worker, start):
    group, were_stopped = start(), []
    for first_loss in (0.47, 0.48, 1.5, 1.2, 0.49):
        worker.claim()
        worker.train(24)
        were_stopped.append(is_stopped := bool(worker.train(1, **{"eval/loss": first_loss}).stop))
        worker.end("stopped") if is_stopped else worker.finish(**{"eval/loss": 0.2})
        running.advance(service, group)
    assert were_stopped == [False, False, True, True, False]


@sqlite_only
def test_a_ruined_trial_is_never_the_best_and_nothing_is_pruned_on_request(service, worker, start):
    group = start(trials=8, prune=False)
    worker.claim()
    finish_ruined(worker, **{"eval/loss": 0.0})
    running.advance(service, group)
    found = play_all(service, worker, group)
    assert (outcomes(found)[0], found.search.trials[0].reason) == (
        "ruined",
        "It has learnt nothing.",
    )
    assert found.best != found.jobs[0].id
    assert "pruned" not in outcomes(found)


@sqlite_only
@pytest.mark.parametrize(
    ("search", "winner"),
    [({}, 0), ({"at": "last"}, 1), ({"order": "highest"}, 0), ({"metric": "model/loss"}, 1)],
)
def test_a_trial_is_scored_as_the_search_says(service, client, worker, start, search, winner):
    group = start(trials=2, parallel=2, **search)
    for first, last in [(0.1, 0.9), (0.6, 0.5)]:
        worker.claim()
        for value in (first, last):
            worker.train(49, **{"model/loss": last})
            worker.train(1, **{"eval/loss": value, "model/loss": last})
        worker.end("finished", save=True)
    found = client.wait_group(group)
    assert found.best == found.jobs[winner].id == client.compare(group).items[0].job.id


def test_several_servers_queue_each_trial_once(service, database_url, tmp_path, worker, start):
    others = [open_service(Hosting(home=tmp_path, database_url=database_url)) for _ in range(3)]
    group = start(trials=12, parallel=3)
    with ThreadPoolExecutor() as threads:
        while worker.claim():
            play(worker)
            list(threads.map(running.advance_all, [service, *others]))
            assert outcomes(groups.describe(service, group)).count("running") <= 3
    found = groups.describe(service, group)
    assert (found.state, [job.trial for job in found.jobs]) == ("finished", [*range(1, 13)])
    assert len({str(job.overrides) for job in found.jobs}) == 12
    for other in others:
        other.database.engine.dispose()


@sqlite_only
def test_there_is_a_trial_for_each_worker_that_can_take_one(service, start):
    for accelerator in ("gpu", "gpu", "gpu", "cpu"):
        StandIn(service, accelerator).claim()
    group = start({**SPEC, "resources": {"accelerator": "gpu"}})
    assert len(groups.describe(service, group).jobs) == 3


@sqlite_only
def test_a_small_space_is_tried_once_and_settings_that_clash_cost_no_trial(service, worker, start):
    space = {"batch_size": {"log": [2, 4]}, "resources.replicas": {"choice": [1, 4]}}
    found = play_all(service, worker, start({**SPEC, "batch_size": 4}, space=space, prune=False))
    assert sorted((*it.settings.values(), it.outcome) for it in found.search.trials) == [
        (size, replicas, "scored" if size >= replicas else "invalid")
        for size in (2, 3, 4)
        for replicas in (1, 4)
    ]
    assert (found.state, len(found.jobs)) == ("finished", 4)
    assert "every setting" in found.search.reason


@sqlite_only
def test_a_search_gives_up_on_a_job_that_cannot_run(service, worker, start):
    group = start()
    while worker.claim():
        worker.end("refused", "The file has no column `y`.")
        running.advance(service, group)
    found = groups.describe(service, group)
    assert (found.state, found.best, len(found.jobs)) == ("finished", None, 3)
    assert "no column `y`" in found.search.reason


def test_trials_end_when_the_device_hours_are_used(service, worker, start):
    group = start(device_hours=20 / 3600, parallel=2)
    worker.claim()
    worker.train(24)
    service.clock.now += 21
    worker.train(1, **{"eval/loss": 0.5})
    running.advance(service, group)
    assert worker.train(5).stop == "save"
    worker.end("stopped", save=True)
    running.advance(service, group)
    found = groups.describe(service, group)
    assert (found.state, outcomes(found)) == ("finished", ["scored", "cancelled"])
    assert (found.best, found.jobs[0].result.step) == (found.jobs[0].id, 30)
    assert found.search.device_hours == pytest.approx(21 / 3600)


def test_a_search_or_a_sweep_is_cancelled_as_a_whole(service, client, worker):
    search = client.search(SPEC, SPACE, parallel=3, idempotency_key="k")
    assert client.search(SPEC, SPACE, idempotency_key="k").id == search.id
    worker.claim()
    with pytest.raises(ApiError, match="Only its priority"):
        client.tune(worker.job.job_id, {RATE: 0.5})
    client.cancel_group(search)
    worker.end("stopped")
    running.advance(service, search.id)
    found = client.wait_group(search)
    assert (found.state, outcomes(found)) == ("cancelled", ["cancelled"] * 3)

    sweep = client.sweep(SPEC, {RATE: [0.001, 0.01, 0.1]})
    for _ in range(2):
        worker.claim()
        play(worker)
    assert (client.group(sweep).state, client.group(sweep).best) == ("running", sweep.jobs[1].id)
    found = client.cancel_group(sweep)
    assert (found.state, found.jobs[2].state) == ("cancelled", "cancelled")


def test_a_deleted_trial_is_not_run_again_and_the_search_goes_with_the_last(service, worker, start):
    group = start(trials=2)
    worker.claim()
    play(worker)
    steering.delete(service, worker.job.job_id)
    running.advance(service, group)
    with pytest.raises(Conflict):
        steering.delete(service, groups.describe(service, group).jobs[0].id)
    found = play_all(service, worker, group)
    assert [(it.number, bool(it.job)) for it in found.search.trials] == [(1, False), (2, True)]
    steering.delete(service, found.jobs[0].id)
    with pytest.raises(NotFound):
        groups.describe(service, group)


@sqlite_only
def test_a_private_search_says_what_its_trials_spend_together(service, client):
    import dp_accounting as dp

    spec = tiny_classifier(privacy={"epsilon": 2}, batch_size=1797, steps=10, eval={"every": 5})
    with pytest.raises(ApiError, match=r"a public `eval\.data`"):
        client.search(spec)
    noise = client.validate(spec)["privacy"]["noise_multiplier"]
    with pytest.warns(UserWarning, match="Together the 9 trials spend up to ε 7"):
        spent = client.search(spec, trials=9, metric="model/grad_norm").search.plan.privacy
    # Nine times ten steps on the whole data are one Gaussian mechanism.
    exact = dp.get_epsilon_gaussian(noise / math.sqrt(90), 1e-5)
    assert (exact <= spent.epsilon <= 1.01 * exact, spent.delta) == (True, 1e-5)

    unlike = Search(trials=9, metric="model/grad_norm", space={"steps": {"int": [5, 10]}})
    spent = planning.plan(service, spec, unlike)[0].privacy
    assert (spent.epsilon, spent.delta) == pytest.approx((18, 9e-5))


@sqlite_only
def test_a_bad_search_is_refused_with_its_cause(client):
    for search, cause in [
        ({"space": {RATE: [0.1, 1]}}, "is not a range. Write {log:"),
        ({"space": {RATE: {"logg": [0.1, 1]}}}, "is not a range"),
        ({"space": {RATE: {"log": [1, 0.1]}}}, "lower end and then the higher"),
        ({"space": {RATE: {"log": [0, 1]}}}, "0 is too small"),
        ({"space": {RATE: {"uniform": [0, 1]}}}, f"that is with {RATE}=0"),
        ({"space": {"optimizer.lr": {"log": [0.1, 1]}}}, "Did you mean `learning_rate`"),
        ({"space": {"model.width": {"uniform": [1.5, 9]}}}, "not a whole number"),
        ({"space": {"model.activation": {"choice": ["relu", "gelu"]}}}, "'gelu' is not known"),
        ({"space": {"seed": {"choice": [1, 1]}}}, "1 twice"),
        ({"space": {"a..b": {"int": [1, 2]}}}, "is not a field"),
        ({"metric": "eval/los"}, "Did you mean `eval/loss`"),
        ({"trials": 257}, "at most 256"),
        ({"n_trials": 5}, "Did you mean `trials`"),
    ]:
        with pytest.raises(ApiError) as refusal:
            client.search(SPEC, **search)
        assert cause in str(refusal.value)
    with pytest.raises(ApiError, match="Start a search with `gradrail search`"):
        client.submit({**SPEC, "search": {}})
    assert client.list() == []


@sqlite_only
def test_a_spec_may_have_dates_as_yaml_writes_them(client, http, tmp_path):
    (path := tmp_path / "days.csv").write_text("day\n2024-01-02\n")
    columns = "{day: {type: date, min: 2020-01-01}}"
    spec = f"{{task: tabular, data: {{dataset: '{client.upload(path).id}', columns: {columns}}}}}"
    job = http.post("/jobs", content=spec).json()
    [trial] = http.post("/groups", content=f"{{spec: {spec}, search: {{}}}}").json()["jobs"]
    for it in (job, trial):
        assert it["submitted_spec"]["data"]["columns"]["day"]["min"] == "2020-01-01"


def test_the_default_space_has_the_settings_that_are_in_force():
    def fields(spec):
        return {field: it.values for field, it in default_space(parse_spec(spec)).items()}

    assert fields(tiny(critic={"optimizer": {"learning_rate": 0.5}})) == {
        f"critic.{RATE}": [0.05, 5],
        RATE: [1e-4, 1e-2],
        "lipschitz.weight": [1, 100],
        "clipping.percentile": [10, 100],
    }
    assert [*fields(tiny_classifier(privacy={"epsilon": 1}))] == [RATE, "privacy.clip"]
    assert [*fields(tiny_classifier(clipping="global_norm"))] == [RATE, "clipping.threshold"]


@sqlite_only
def test_every_kind_of_job_can_be_searched_with_no_settings(client, tmp_path):
    regression = {"task": "regression", "data": {"builtin": "digits"}}
    specs = [spec for spec in (*JOBS.values(), regression) if "privacy" not in spec]
    found = [client.search(write_job(tmp_path, spec)) for spec in specs]
    assert {it.search.plan.metric for it in found} == {
        *("eval/frechet_pixels", "eval/frechet_columns", "eval/loss", "eval/rmse")
    }
    for group in found:
        [job] = group.jobs
        assert job.overrides[RATE] == job.spec["optimizer"]["learning_rate"]


def test_a_space_is_read_from_the_command_line():
    given = [f"{RATE} = Log: 1e-5, 1", "a=choice:adam,sgd", "b={int: [1, 4]}", "c=int:[1,2]"]
    assert parse_space(given) == {
        RATE: {"log": [1e-5, 1]},
        "a": {"choice": ["adam", "sgd"]},
        "b": {"int": [1, 4]},
        "c": {"int": [1, 2]},
    }
    with pytest.raises(SpecError, match="`log:1e-5,1`"):
        parse_space([f"{RATE}=0.1,1"])

"""The commands that print what users wrote, against a server in this process."""

import pytest

from gradrail._cli.app import app
from gradrail._protocol import Raised
from gradrail._spec.documents import merge
from gradrail.resources import Alert
from tests.support.jobs import write_job
from tests.support.searching import RATE, SPEC, play
from tests.support.specs import tiny

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
MARKUP, CODE = "<b>[red]x[/red][/]", "\x1b]0;title\x07"


@pytest.fixture
def run(url, capsys):
    def run(*arguments):
        assert app([*map(str, arguments), "--url", url], result_action="return_value") in (0, None)
        return capsys.readouterr().out

    return run


def test_a_sweep_with_markup_everywhere_is_shown_as_text(run, worker, tmp_path):
    spec = write_job(tmp_path, tiny(name=MARKUP))
    job, other = run("submit", spec, "--sweep", "lipschitz.weight=0.1,10").split()
    worker.claim()
    alert = Alert(kind="nan", severity="info", step=1, message=MARKUP + CODE)
    worker.report(Raised(alert=alert), log=[MARKUP + CODE])
    worker.finish(**{(column := f"eval/column/{MARKUP}"): 0.25})
    for command, times in (
        (["list"], 2),
        (["show", job], 3),
        (["logs", job], 1),
        (["watch", job], 1),
        (["compare", other, job, "--metric", column], 3),
    ):
        printed = run(*command)
        assert (printed.count(MARKUP), "\x1b" in printed) == (times, False), command
    assert printed.splitlines()[1].split() == [
        "1",
        job,
        MARKUP,
        "0.25",
        "0.1",
        "succeeded",
        "100/100",
    ]
    assert run("tensorboard", job, "--out", tmp_path) == f"{tmp_path}/b-red-x-red-{job}\n"


def test_a_search_writes_a_best_spec_that_works_from_its_own_folder(run, client, worker, tmp_path):
    table = {"builtin": None, "path": "people.csv", "label": "plan"}
    spec = write_job(tmp_path, merge(SPEC, {"data": table, "model": "mlp"}))
    space = "--space", f"{RATE}=log:0.001,0.1", "--space", "optimizer=choice:adam,sgd"
    command = "search", spec, *space, "--trials", 2, "--parallel", 2, "--idempotency-key", "k"
    [group] = run(*command).split()
    for _ in range(2):
        worker.claim()
        play(worker)
    printed, best = run(*command, "--out", tmp_path / "best/job.yaml"), client.group(group).best
    assert f"The best is job {best}" in printed
    found = client.validate(tmp_path / "best/job.yaml")
    assert found["optimizer"] == client.show(best).spec["optimizer"]
    assert found["optimizer"]["learning_rate"] == client.show(best).overrides[RATE]
    assert run("delete", group).endswith("with its 2 jobs.\n")
    assert client.list() == []

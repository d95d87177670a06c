"""A private job's ledger, and the count of examples that its noise rests on."""

import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gradrail import ApiError
from gradrail._protocol import EPSILON
from gradrail._spec import parse_spec
from gradrail._spec.data import BUILTIN_EXAMPLES
from gradrail.service.counting import count_examples
from gradrail.service.queue import steering
from tests.support.data import idx, noise, write_zip
from tests.support.specs import tiny_classifier, tiny_language_model, tiny_tabular

pytestmark = pytest.mark.xdist_group("privacy")  # one process, which works out each noise once
PRIVATE = tiny_classifier(privacy={"epsilon": 3}, steps=100, targets={EPSILON: {"max": 2}})
TABLE = tiny_classifier(data={"builtin": None, "dataset": "0", "kind": "table", "label": "y"})
TABLE["model"] = "mlp"
ARRAYS = tiny_classifier(data={"builtin": None, "dataset": "0", "kind": "images"})


def test_no_crash_or_rollback_lowers_what_is_spent(client, service, worker):
    job = client.submit(PRIVATE)
    assert (job.epsilon_spent, job.spec["privacy"]["examples"]) == (0, BUILTIN_EXAMPLES["digits"])
    worker.claim()
    worker.train(10, **{EPSILON: 1.0})
    worker.save()
    worker.train(30, **{EPSILON: 2.0})
    worker.repeat()
    worker.end("crashed")
    now = client.show(job)
    assert (now.step, now.epsilon_spent, now.latest[EPSILON]) == (10, 2, 2)
    assert worker.claim().ledger.own.steps == 40
    worker.train(20, **{EPSILON: 2.5})
    steering.roll_back(service, job.id)
    ledger = worker.claim().ledger
    assert (ledger.own.steps, ledger.epsilon, ledger.allowed_steps) == (60, 2.5, 100)
    worker.train(40, **{EPSILON: 3.0})
    worker.end("spent", save=True)
    done = client.show(job)
    assert (done.state, done.reason_code, done.result.step) == ("succeeded", "budget_spent", 50)
    assert [(target.value, target.met) for target in done.targets] == [(3, False)]


def test_columns_are_discovered_once_and_a_fork_inherits_them_with_their_cost(
    client, worker, tmp_path
):
    (path := tmp_path / "t.csv").write_text("a,b\n" + "1,2\n" * 500)
    privacy = {"epsilon": 3, "noise_multiplier": 5}
    job = client.submit(tiny_tabular(data={"dataset": None, "path": str(path)}, privacy=privacy))
    first = worker.claim().ledger
    assert (first.may_discover, job.epsilon_spent > 1) == (True, True)
    worker.save()
    worker.end("crashed")
    assert not worker.claim().ledger.may_discover
    worker.finish(**{EPSILON: 2.0})
    client.fork(job)
    forked = worker.claim().ledger
    assert (forked.may_discover, forked.discovery) == (False, first.discovery)
    assert (forked.delta, forked.earlier[0], len(forked.earlier)) == (
        first.delta,
        *first.earlier,
        2,
    )


def test_a_fork_inherits_the_spend_and_may_not_drop_privacy(client, worker):
    parent = client.submit(PRIVATE)
    worker.claim()
    worker.train(10, **{EPSILON: 1.0})
    worker.save()
    worker.train(40, **{EPSILON: 2.8})
    client.cancel(parent)
    with pytest.raises(ApiError, match="privacy: is required, because job"):
        client.fork(parent, {"privacy": None, "targets": None})
    fork = client.fork(parent)
    assert fork.epsilon_spent == 2.8
    assert fork.spec["privacy"]["noise_multiplier"] > parent.spec["privacy"]["noise_multiplier"]
    assert [spend.steps for spend in worker.claim().ledger.earlier] == [50]


def test_a_job_that_saw_the_data_openly_cannot_be_forked_into_a_private_one(client, worker):
    parent = client.submit(tiny_classifier())
    worker.claim()
    worker.finish()
    with pytest.raises(ApiError, match="trained on this data without privacy"):
        client.fork(parent, {"privacy": {"epsilon": 3}, "data": {"holdout": 0}})


def test_a_dry_run_counts_an_upload_and_shows_the_noise(client, tmp_path):
    (path := tmp_path / "a.txt").write_text("héllo\n" * 900, "utf-8")
    spec = tiny_language_model(data={"dataset": None, "path": path}, privacy={"epsilon": 3})
    privacy = client.validate(spec)["privacy"]
    assert (privacy["examples"], privacy["delta"]) == (700, 1e-5)
    assert 0.5 < privacy["noise_multiplier"] < 1
    path.write_text("too short")
    with pytest.raises(ApiError, match=r"has only 1 sequences of `model\.sequence_length`"):
        client.validate(spec)
    with pytest.raises(ApiError, match=r"privacy\.examples: is required"):
        client.validate({**spec, "data": {"uri": "/texts/a.txt"}})


def saved(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def workbook(file):
    book = openpyxl.Workbook()
    for row in [["x", "y"], *[[1, "a"]] * 23]:
        book.active.append(row)
    book.active["A40"].number_format = "0.0"
    book.save(file)


@pytest.mark.parametrize(
    ("spec", "content"),
    [
        (TABLE, b"x,y\n" + b"1,a\n" * 23),
        (TABLE, b"\xef\xbb\xbfx;y\r\n" + b"1;a\r\n;\r\n\r\n" * 23),
        (TABLE, gzip.compress(b"x,y" + b"\n1,a" * 23)),
        (TABLE, saved(write_zip, {"a/t.csv": b"x,y" + b"\n1,a" * 23, "__MACOSX/._t.csv": b"0"})),
        (TABLE, saved(workbook)),
        (TABLE, saved(pd.DataFrame({"y": range(23)}).to_parquet)),
        (ARRAYS, saved(np.save, noise(23, 4, 4))),
        (ARRAYS, saved(np.savez_compressed, x=noise(23, 4, 4), y=noise(23))),
        (ARRAYS, saved(write_zip, {"a-idx3-ubyte.gz": gzip.compress(idx(noise(23, 4, 4)))})),
        (ARRAYS, saved(write_zip, {f"a/{n}.PNG": b"" for n in range(23)} | {"a/._1.png": b""})),
        (tiny_language_model(), ("é猫1234\r\n" * 30).encode()),
    ],
    ids=lambda value: "",
)
def test_every_format_is_counted(spec, content):
    assert count_examples(io.BytesIO(content), "upload", parse_spec(spec)) == 23

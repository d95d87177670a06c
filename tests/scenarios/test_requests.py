"""Samples and predictions from a real worker, and from a notebook."""

import io
import subprocess
import sys
from pathlib import Path

import httpx2
import nbformat
import numpy as np
import pandas as pd
import psutil
import pytest
from nbclient import NotebookClient
from sklearn.datasets import load_digits

import gradrail
from tests.support.cluster import environment, is_gone
from tests.support.customers import assert_keeps_the_rules, customers
from tests.support.specs import ENDLESS, tiny, tiny_classifier, tiny_tabular
from tests.support.waiting import eventually

NOTEBOOK = Path(__file__).parents[2] / "examples/notebook.ipynb"
# The command as it runs where only the client is installed.
WITHOUT_TRAINER = """
import sys
sys.modules.update(tensorflow=None, keras=None, pandas=None)
from gradrail._cli.app import main
main()
"""


def model_processes(worker):
    return [
        it
        for it in psutil.Process(worker.pid).children()
        if "gradrail.trainer.results" in it.cmdline()
    ]


def test_a_busy_worker_serves_rows_from_one_loaded_model_and_survives_its_loss(cluster, tmp_path):
    client, real = cluster.start_server(), customers()
    worker = cluster.start_worker()
    table = client.wait(client.submit(tiny_tabular(publish_as="people"), data=real))
    busy = cluster.reach(client.submit(tiny(steps=ENDLESS)), 1)
    with httpx2.Client(base_url=cluster.url, trust_env=False, timeout=60) as http:

        def rows(**asked):
            answer = http.post("/models/people/samples", json=asked)
            while answer.status_code == 202:
                answer = http.get(answer.headers["Location"])
            return answer.raise_for_status()

        first = rows(n=100, where=["age>=65"])
        [loaded] = model_processes(worker)
        again = rows(n=100, where=["age>=65"], seed=int(first.headers["Gradrail-Seed"]))
        assert (again.content, model_processes(worker)) == (first.content, [loaded])
        assert_keeps_the_rules(found := pd.read_csv(io.BytesIO(first.content)), real)
        assert (len(found), found.age.min() >= 65) == (100, True)

        endless = http.post(
            f"/jobs/{table.id}/samples", json={"n": 10**7}, headers={"Prefer": "wait=0"}
        )
        [bulk] = eventually(lambda: {*model_processes(worker)} - {loaded})
        loaded.kill()
        eventually(lambda: is_gone(loaded))
        assert len(rows(n=3, format="json").json()["rows"]) == 3
        http.delete(endless.headers["Location"])
        eventually(lambda: is_gone(bulk))
        many = rows(n=20_000, seed=1).content

    arguments = ["sample", table.id, "-n", "20000", "--seed", "1", "--url", cluster.url, "--out"]
    command = [sys.executable, "-P", "-c", WITHOUT_TRAINER, *arguments, tmp_path / "there.csv"]
    subprocess.run(command, env=environment(), check=True)
    assert (tmp_path / "there.csv").read_bytes() == many
    assert many.count(b"\n") == 20_001
    assert (client.show(busy).state, client.show(busy).attempt) == ("running", 1)
    left = model_processes(worker)
    worker.kill()
    eventually(lambda: all(map(is_gone, left)))


def test_arrays_go_in_and_out_of_a_local_service_that_ends_with_its_block(tmp_path):
    images, labels = (it := load_digits()).images, it.target
    before = {*psutil.Process().children(recursive=True)}
    with gradrail.local(tmp_path) as client:
        assert client.preview({"task": "classifier"}, data=(images, labels)).shape == [8, 8, 1]
        job = client.wait(client.submit(tiny_classifier(steps=800), data=(images, labels)))
        found = client.predict(job, images)
        assert (found.shape, found.dtype.kind) == (labels.shape, "i")
        assert job.verdict.status == "good"
        assert np.mean(found == labels) == pytest.approx(job.latest["eval/accuracy"], abs=0.15)
        chances = np.load(client.predict(job, images[:5], tmp_path / "p.npy"))
        assert [*chances.argmax(axis=1)] == [*found[:5]]
        with pytest.raises(gradrail.ApiError, match=r"shape \(N, 8, 8, 1\)"):
            client.predict(job, images[0])
        exported = client.export_model(job, tmp_path / "served", "savedmodel")
        assert (exported / "saved_model.pb").is_file()
        assert [*client.history(job).index] == [*range(1, 801)]
        started = {*psutil.Process().children(recursive=True)} - before
    assert len(started) > 2
    eventually(lambda: all(map(is_gone, started)))
    assert job.verdict.status in job._repr_html_()
    with pytest.raises(gradrail.GradrailError, match="no TPU"):
        gradrail.local(tmp_path, accelerator="tpu")


def test_the_example_notebook_runs_and_shows_a_verdict_curves_and_rows(tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [it for cell in notebook.cells for it in cell.get("outputs", [])]
    pages = [it.data["text/html"] for it in outputs if "text/html" in it.get("data", {})]
    bar, card, *_ = (page for page in pages if "<progress" in page)
    assert "succeeded" in bar
    assert all(part in card for part in ("Verdict", "<polyline", "near 0.5", "<th", "alcohol"))
    assert "Accuracy on real wines: " in (printed := "".join(it.get("text", "") for it in outputs))
    assert float(printed.split("wines: ")[1][:4]) > 0.8

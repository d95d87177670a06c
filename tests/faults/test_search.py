"""A search outlives its server and its workers."""

from gradrail._spec.documents import load_document
from tests.support.cluster import Cluster
from tests.support.specs import tiny_classifier
from tests.support.waiting import eventually


def test_killing_the_server_and_a_worker_loses_no_trial_and_repeats_none(database_url, tmp_path):
    spec = tiny_classifier(steps=3000, model={"architecture": "mlp", "width": 16})
    (tmp_path / "job.yaml").write_text(str(spec | {"search": {"trials": 5, "parallel": 2}}))
    with Cluster(tmp_path, "--lease-seconds", 5, "--database-url", database_url) as cluster:
        client, worker = cluster.start_server(), cluster.start_worker()
        command = cluster.start("search", "job.yaml", "--url", cluster.url, "--out", "best.yaml")
        first = eventually(lambda: client.list(state="running"))[0]
        worker.kill()
        cluster.start_worker()
        before = eventually(lambda: len(jobs := client.list()) >= 4 and jobs)
        cluster.server.kill()
        cluster.server.wait()
        client = cluster.start_server()
        assert command.wait() == 0, command.log.read_text()
        group = client.group(first.group)

        assert (group.state, [job.trial for job in group.jobs]) == ("finished", [1, 2, 3, 4, 5])
        assert {job.id for job in before} <= {job.id for job in group.jobs}
        assert len({str(job.overrides) for job in group.jobs}) == 5
        assert {trial.outcome for trial in group.search.trials} <= {"scored", "pruned"}
        assert (group.jobs[0].state, group.jobs[0].attempt > 1) == ("succeeded", True)
        for job in group.jobs:
            assert [step["step"] for step in client.metrics(job)] == [*range(1, job.step + 1)]
    best = load_document((tmp_path / "best.yaml").read_bytes(), is_json=False)
    assert best == group.search.best_spec

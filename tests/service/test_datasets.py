"""Uploads, and what a job needs of a worker's operator."""

import hashlib
import io
import os
import zipfile

import pytest

from gradrail import ApiError, SpecError
from gradrail.service.queue import reports
from gradrail.service.refusals import Gone
from gradrail.service.routes import datasets as routes
from tests.support.stand_in import StandIn

TABLE = b"a,b\n1,x\n2,y\n"
CUSTOM = {"architecture": "custom", "name": "mine", "width": None, "depth": None}


def upload(http, content, filename="t.csv"):
    return http.post("/datasets", params={"filename": filename}, content=content)


def zipped(*names, content=b"x"):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, content)
    return file.getvalue()


def test_an_upload_is_addressed_by_its_content_and_stored_once(http, client, tmp_path):
    first, other = upload(http, iter([TABLE[:5], TABLE[5:]])), upload(http, b"other")
    again = upload(http, TABLE, "../../renamed.csv")
    assert first.status_code == again.status_code == 201
    assert first.json()["id"] == again.json()["id"] == hashlib.sha256(TABLE).hexdigest()
    assert http.get(first.headers["Location"]).json() == again.json()
    assert [(d.filename, d.size) for d in client.datasets()] == [
        ("t.csv", 5),
        ("../../renamed.csv", 12),
    ]
    stored = {path.name for path in (tmp_path / "files").rglob("*") if path.is_file()}
    assert stored == {first.json()["id"], other.json()["id"]}
    page = http.get("/datasets?limit=1").json()
    assert http.get(f"/datasets?after={page['next']}").json() == {
        "items": [again.json()],
        "next": None,
    }
    assert http.get("/datasets/%00").status_code == 404


def test_an_upload_past_the_limit_or_in_a_form_is_refused(http, client, monkeypatch):
    monkeypatch.setattr(routes, "MAX_UPLOAD_BYTES", 10)
    assert upload(http, TABLE).status_code == upload(http, iter([TABLE])).status_code == 413
    form = http.post("/datasets?filename=t.csv", files={"file": b""})
    assert "The body is a form" in form.json()["detail"]
    assert client.datasets() == []


@pytest.mark.parametrize(
    ("filename", "content", "kind", "architecture"),
    [
        ("export.txt", TABLE, "text", "mlp"),
        ("archive.zip", zipped("export/t.CSV", "README"), "table", "mlp"),
        ("book", zipped("xl/workbook.xml"), "table", "mlp"),
        ("pets.zip", zipped("labels.csv", "cat/1.JPG"), "images", "dcgan"),
        ("many.zip", zipped(*(f"{n:050}.png" for n in range(4000))), "images", "dcgan"),
        ("damaged.zip", b"PK\3\4", "images", "dcgan"),
        ("a.npy", b"\x93NUMPY {'shape': (9, 8, 8), }", "images", "dcgan"),
        ("a.npz", zipped("x.npy", content=b"\x93NUMPY {'shape': (9, 2), }"), "points", "mlp"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_defaults_follow_what_an_upload_holds(
    http, client, filename, content, kind, architecture
):
    dataset = upload(http, content, filename).json()
    spec = client.validate({"task": "wgan", "data": {"dataset": dataset["id"]}})
    assert (dataset["kind"], spec["data"]["kind"]) == (kind, kind.replace("text", "table"))
    assert spec["model"]["architecture"] == architecture


def test_a_spec_that_does_not_suit_its_data_is_refused(http, client):
    table = {"dataset": upload(http, TABLE).json()["id"]}
    for changes, message in (
        ({"data": {"path": "/etc/passwd"}}, "data.path: names a file on your machine"),
        ({"data": {"dataset": "f" * 64}}, "data.dataset: There is no dataset"),
        ({"data": table, "model": "resnet"}, "`resnet` needs images, but the data is a table"),
        ({"data": {**table, "flip": True}}, "data.flip: is for images"),
        ({"data": {**table, "conditional": True}}, "data.label: is required"),
    ):
        answer = http.post("/jobs", json={"task": "wgan", **changes})
        assert (answer.status_code, message in answer.json()["detail"]) == (422, True)
    assert client.list() == []


def test_the_client_uploads_a_folder_beside_the_spec_once_whatever_its_dates_and_litter(
    client, tmp_path
):
    (folder := tmp_path / "project/pets/cat").mkdir(parents=True)
    (folder / "1.png").write_bytes(b"12345")
    (folder / "loop").symlink_to(folder.parent)
    (spec := tmp_path / "project/job.yaml").write_text("{task: wgan, data: {path: pets}}")
    stages = []
    first = client.submit(spec, progress=lambda *stage: stages.append(stage))
    [dataset] = client.datasets()
    assert stages == [("packing", 5, 5), ("uploading", dataset.size, dataset.size)]
    os.utime(folder / "1.png", (0, 0))
    (folder / ".DS_Store").write_bytes(b"litter")
    second = client.submit(spec, progress=lambda *stage: stages.append(stage))
    assert first.spec["data"]["dataset"] == second.spec["data"]["dataset"] == dataset.id
    assert (dataset.filename, stages[2:]) == ("pets.zip", [("packing", 5, 5)])


def test_the_client_uploads_nothing_for_a_bad_path_or_spec(client, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "t.csv").write_bytes(TABLE)
    for name, more, message in (
        ("nowhere.csv", {}, "data.path: cannot read .*nowhere.csv: No such file"),
        ("empty", {}, "is an empty folder"),
        ("t.csv", {"stpes": 5}, "Did you mean `steps`"),
    ):
        with pytest.raises(SpecError, match=message):
            client.submit({"task": "wgan", "data": {"path": tmp_path / name}, **more})
    assert client.datasets() == []


def test_a_damaged_dataset_is_uploaded_again_by_the_next_submission(
    client, service, worker, tmp_path
):
    (tmp_path / "t.csv").write_bytes(TABLE)
    spec = {"task": "wgan", "data": {"path": tmp_path / "t.csv"}}
    job = client.submit(spec)
    (tmp_path / "files/datasets" / worker.claim().datasets["dataset"].id).write_bytes(TABLE.upper())
    with pytest.raises(Gone, match=r"t\.csv is missing from the file store or damaged"):
        reports.open_dataset(service, reports.Lease(job.id, 1), "dataset")
    client.submit(spec)
    with reports.open_dataset(service, reports.Lease(job.id, 1), "dataset") as file:
        assert file.read() == TABLE


def test_a_job_goes_only_to_a_worker_that_has_its_networks_and_may_read_its_data(
    service, submit, show
):
    custom = submit(model=CUSTOM)
    streamed = submit(data={"builtin": None, "uri": "file:///data/faces"})
    unfit = StandIn(service, networks=["other"], uri_prefixes=["/data/face", "/DATA", "/d_ta"])
    assert unfit.claim() is None
    assert show(custom).reason_code == show(streamed).reason_code == "no_matching_worker"
    assert "--allow-uri" in show(streamed).reason
    assert StandIn(service, uri_prefixes=["/data/"]).claim().job_id == streamed
    assert StandIn(service, networks=["mine"]).claim().job_id == custom


def test_what_no_connected_worker_could_do_is_refused_at_once(service, client):
    StandIn(service, networks=["resnet-sn"], uri_prefixes=["gs://ours"]).claim()
    spec = {"task": "wgan", "data": {"builtin": "digits"}}
    with pytest.raises(ApiError, match="Did you mean `resnet-sn`"):
        client.submit({**spec, "model": {"architecture": "custom", "name": "resnet_sn"}})
    with pytest.raises(
        ApiError, match=r"no worker may read gs://ours2/x\. They may read under: gs://ours"
    ):
        client.submit({**spec, "data": {"uri": "gs://ours2/x"}})

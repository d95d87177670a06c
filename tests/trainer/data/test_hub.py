"""What a job says when the hub will not give it a model. The hub here is a server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import HfApi, constants

from gradrail._protocol import WorkerConfig
from gradrail._spec.pretrained import PretrainedUse
from gradrail.trainer.data import hub
from gradrail.trainer.data.pretrained import open_pretrained
from gradrail.trainer.errors import DataOutage, InputError

ANSWERS = {
    "gated": (403, "GatedRepo"),
    "unknown": (404, "RepoNotFound"),
    "untagged": (404, "RevisionNotFound"),
    "blocked": (403, ""),
    "down": (503, ""),
}


class Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = next(it for name, it in ANSWERS.items() if name in self.path)
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", url := f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(hub.hub, "resolve_revision", HfApi(url, token=False).resolve_revision)
        yield server
        server.shutdown()


def open_model(name, **config):
    use = PretrainedUse("pretrained", f"someone/{name}", "v2")
    return open_pretrained(use, WorkerConfig(**config), None)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gated", "is gated. Accept its terms"),
        ("unknown", "the hub has no model someone/unknown"),
        ("untagged", "has no revision `v2`"),
        ("blocked", r"refuses someone/blocked \(HTTP 403\)"),
        ("down", "cannot be reached"),
    ],
)
def test_each_refusal_is_named(name, words, server):
    with pytest.raises(InputError, match=f"^model.pretrained: .*{words}"):
        open_model(name)


def test_a_hub_that_is_away_fails_a_new_job_and_delays_one_under_way(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match=r"the hub at 127\.0\.0\.1 cannot be reached"):
        open_model("any")
    with pytest.raises(DataOutage):
        open_model("any", is_resuming=True)
    with pytest.raises(InputError, match="no worker may load someone/any"):
        open_model("any", models=["some", "someone/an"])
    with pytest.raises(InputError, match="anyone can open a pull request"):
        open_pretrained(
            PretrainedUse("pretrained", "a/b", "refs/pr/7"), WorkerConfig(models=["a"]), None
        )

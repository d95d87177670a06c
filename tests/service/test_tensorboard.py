import math

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gradrail._protocol import Block
from gradrail._tensorboard import Mirror
from gradrail.resources import LayerSample, LayerStats
from gradrail.service.queue import steering
from tests.support.data import noise, picture

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_tensorboards_reader_sees_what_the_api_gives_through_a_rollback_and_a_cancel(
    service, submit, worker, client, tmp_path
):
    job = submit(name="../a b")
    mirror, pictures = Mirror(client, client.show(job), tmp_path / "logs"), {}
    following = EventAccumulator(str(mirror.folder), {"scalars": 0, "images": 0})

    def train_and_save(count, **metrics):
        worker.train(count, **metrics)
        pictures[worker.step] = picture(noise(4, 6, seed=len(pictures)))
        worker.report(worker.upload(**{"samples.png": pictures[worker.step]}))

    def check(ended, saved):
        assert mirror.catch_up() == ended
        steps = client.metrics(job)
        for reader in (
            following,
            EventAccumulator(str(mirror.folder), {"scalars": 0, "images": 0}),
        ):
            reader.Reload()
            for name in {"loss", "odd", "lost"}:
                expected = [(s["step"], np.float32(s[name])) for s in steps if name in s]
                np.testing.assert_equal([(e.step, e.value) for e in reader.Scalars(name)], expected)
            found = {image.step: image.encoded_image_string for image in reader.Images("samples")}
            assert found == {step: pictures[step] for step in saved}

    worker.claim()
    train_and_save(5, odd=math.nan)
    train_and_save(5, odd=0.1, lost=1.0)
    check(False, [5, 10])
    steering.roll_back(service, job, 5)
    worker.claim()
    train_and_save(3, odd=math.inf)
    worker.train(9)
    check(False, [5, 8])
    steering.cancel(service, job)
    worker.end("stopped")
    check(True, [5, 8])
    mirror.close()
    assert mirror.folder == tmp_path / "logs" / f"a-b-{job}"


def test_the_layers_statistics_follow_a_rollback(service, submit, worker, client, tmp_path):
    job = submit()
    mirror = Mirror(client, client.show(job), tmp_path)

    def train(norm):
        worker.step += 1
        layers = {"critic/score": LayerStats(grad_norm=norm, update_ratio=0.25, share=1)}
        sample = LayerSample(step=worker.step, layers=layers)
        worker.report(Block(first_step=worker.step, columns={"loss": [1]}, layer_samples=[sample]))
        mirror.catch_up()

    worker.claim()
    train(1)
    worker.save()
    train(2)
    train(3)
    steering.roll_back(service, job, 1)
    worker.claim()
    train(4)
    mirror.close()
    reader = EventAccumulator(str(mirror.folder)).Reload()
    for tag, values in {"grad_norm": [1, 4], "update_ratio": [0.25] * 2, "share": [1, 1]}.items():
        found = [(it.step, it.value) for it in reader.Scalars(f"layer_{tag}/critic/score")]
        assert found == [*enumerate(values, start=1)]

"""Prints the devices of one kind that TensorFlow finds. It is a process, so it lets go of them."""

import sys

import tensorflow as tf

from gradrail._protocol import Found, Site

from . import tpu


def probe(accelerator: str, site: Site) -> Found:
    if accelerator == "tpu":
        return Found(count=tpu.count_cores(site.pod))
    gpus = tf.config.list_physical_devices("GPU")
    models = {tf.config.experimental.get_device_details(gpu).get("device_name", "") for gpu in gpus}
    return Found(count=len(gpus), model=" and ".join(sorted(models)))


if __name__ == "__main__":
    try:
        found = probe(sys.argv[1], Site.model_validate_json(sys.argv[2]))
    except Exception as error:
        found = Found(count=0, trouble=getattr(error, "message", str(error)).strip()[:1000])
    print(found.model_dump_json())

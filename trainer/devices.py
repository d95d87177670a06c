"""Chooses the devices that an attempt trains on."""

import tensorflow as tf

from gradrail._spec.job import Accelerator


def split_cpu(replicas: int) -> None:
    """Makes the CPU that many logical devices. Works only before TensorFlow's first operation."""
    [cpu] = tf.config.list_physical_devices("CPU")
    if tf.config.get_logical_device_configuration(cpu) is None:
        tf.config.set_visible_devices([], "GPU")
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * replicas
        )


def make_strategy(accelerator: Accelerator, replicas: int) -> tf.distribute.Strategy:
    if accelerator == "cpu":
        split_cpu(replicas)
    devices = [device.name for device in tf.config.list_logical_devices(accelerator.upper())]
    if len(devices) < replicas:
        raise RuntimeError(
            f"The job needs {replicas} {accelerator} devices, but TensorFlow sees {len(devices)}."
        )
    # Summing on one device fixes the order of the additions, which exact recovery relies on.
    reduction = tf.distribute.ReductionToOneDevice() if accelerator == "cpu" else None
    return tf.distribute.MirroredStrategy(devices[:replicas], cross_device_ops=reduction)

"""For each architecture, a module with `generator` and `critic`."""

from . import dcgan, mlp, resnet

ARCHITECTURES = {"mlp": mlp, "dcgan": dcgan, "resnet": resnet}

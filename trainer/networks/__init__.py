"""The built-in networks: for each architecture, a module with `generator` and `critic`."""

from . import dcgan, mlp

ARCHITECTURES = {"mlp": mlp, "dcgan": dcgan}

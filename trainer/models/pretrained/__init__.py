"""Pretrained models, as Keras models of our own with the layer names of `transformers`."""

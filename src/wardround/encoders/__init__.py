"""Pretrained encoders that tasks build on."""

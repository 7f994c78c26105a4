"""The control: stage 2's steps with no simulation, to show what more training alone gives."""

from ulda.methods.base import Method


class Finetune(Method):
    name = "finetune"
    simulates = False

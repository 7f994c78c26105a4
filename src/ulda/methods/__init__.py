"""Adaptation methods, and what a method of the user's own is made of."""

from ulda.config.settings import Section
from ulda.methods.base import AdaptContext, Method
from ulda.methods.registry import METHODS, build_settings_class, find_method
from ulda.training.task import Components
from ulda.transforms.base import BatchTransform, FeatureTransform

__all__ = [
    "METHODS",
    "AdaptContext",
    "BatchTransform",
    "Components",
    "FeatureTransform",
    "Method",
    "Section",
    "Settings",
    "find_method",
]

Settings = build_settings_class()
"""The shared settings, and those of every built-in method."""

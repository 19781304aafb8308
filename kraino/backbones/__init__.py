"""Pretrained networks, each with its preprocessing. Only building one imports Keras."""

from kraino.backbones.backbone import Backbone, prepare
from kraino.backbones.catalog import BACKBONES, get_backbone

__all__ = ["BACKBONES", "Backbone", "get_backbone", "prepare"]

"""Precompute SigLIP's int8 embeddings of the words that `grounded` knows by default.

python scripts/embed_common_words.py

Delete the existing file first to compute every word again.
"""

import numpy as np

from kraino.backbones import get_backbone
from kraino.models.encoders.text import TextSpace
from kraino.models.grounded.embeddings import select_common_words
from kraino.models.registry import MODELS

if __name__ == "__main__":
    recipe = MODELS["grounded"].recipe
    space = TextSpace(get_backbone(recipe.backbone), "int8")
    words = select_common_words(space, recipe.extra_words)
    np.savez(space.tower.precomputed_path, words=words, embeddings=space.tower.embed(words))

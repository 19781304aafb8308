"""Words and answers in a backbone's text space, embedded once and cached."""

from collections.abc import Sequence

import numpy as np

from kraino.backbones import Backbone
from kraino.core.console import log, make_progress_bar
from kraino.core.errors import KrainoError
from kraino.core.files import compute_value_digest
from kraino.features.cache import FeatureCache
from kraino.features.extraction import SHARD_SIZE
from kraino.runtime.arrays import l2_normalize


class TextSpace:
    """The text side of a backbone whose patches and words share a space."""

    def __init__(self, backbone: Backbone, precision: str) -> None:
        if backbone.text is None:
            raise KrainoError(
                f"This model needs a backbone that reads text, such as siglip, not {backbone.name}."
            )
        self.tower = backbone.text(precision)
        self._cache = FeatureCache(backbone, f"text: {self.tower.key}")
        self._vectors: dict[str, np.ndarray] = {}

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return one unit vector for each of `texts`."""
        phrases = [" ".join(text.lower().replace("_", " ").split()) for text in texts]
        digests = {compute_value_digest(phrase): phrase for phrase in phrases}
        if missing := {d: phrase for d, phrase in digests.items() if d not in self._vectors}:
            self._load_vectors(missing)
        return l2_normalize(
            np.stack([self._vectors[compute_value_digest(phrase)] for phrase in phrases])
        )

    def _load_vectors(self, missing: dict[str, str]) -> None:
        for shard in self._cache.read(missing):
            self._vectors.update(zip(shard.digests, shard.features, strict=True))
        if not (pending := [digest for digest in missing if digest not in self._vectors]):
            return
        log.info("Embedding %s words and answers", f"{len(pending):,}")
        with make_progress_bar("Words", total=len(pending), unit=" words") as bar:
            for start in range(0, len(pending), SHARD_SIZE):
                digests = pending[start : start + SHARD_SIZE]
                embedded = self.tower.embed([missing[digest] for digest in digests])
                self._cache.write(digests, embedded)
                self._vectors.update(zip(digests, embedded, strict=True))
                bar.update(len(digests))

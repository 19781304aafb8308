"""Hashes of a run's training data, by which evaluation detects overlap."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterable

import numpy as np

from kraino.data.dataset import Split
from kraino.text.tokens import tokenize


def hash_rows(split: Split) -> np.ndarray:
    """Return a 64-bit hash of each row's image content and tokens, independent of file names."""
    pairs = zip(split.get_content_keys(), split, strict=True)
    return _hash_texts("\0".join((content, *tokenize(e.question))) for content, e in pairs)


def _hash_texts(texts: Iterable[str]) -> np.ndarray:
    digests = (hashlib.sha256(text.encode(errors="replace")).digest()[:8] for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def _make_empty_hashes() -> np.ndarray:
    return np.empty(0, "<u8")


@dataclasses.dataclass(frozen=True)
class Seen:
    """Hashes of what a model was trained on.

    Attributes:
        trained, validated: The rows that it learned from, and those that only chose its epochs.
        images, groups: The images, by content, and the groups of its train split.
    """

    trained: np.ndarray = dataclasses.field(default_factory=_make_empty_hashes)
    validated: np.ndarray = dataclasses.field(default_factory=_make_empty_hashes)
    images: np.ndarray = dataclasses.field(default_factory=_make_empty_hashes)
    groups: np.ndarray = dataclasses.field(default_factory=_make_empty_hashes)

    @classmethod
    def from_splits(cls, trained: Split, validated: Split | None = None) -> Seen:
        # Validation rows that were held out from train belong to train, even without a refit.
        held_out = validated if validated and validated.name == trained.name else ()
        train = trained.with_examples([*trained, *held_out])
        return cls(
            np.unique(hash_rows(trained)),
            np.unique(hash_rows(validated)) if validated else _make_empty_hashes(),
            _hash_texts(dict.fromkeys(train.get_content_keys())),
            _hash_texts(dict.fromkeys(e.group for e in train if e.group is not None)),
        )

    def with_images_of(self, split: Split) -> Seen:
        """Add the images and groups of a split's trained rows, which format 1 did not store."""
        known = np.isin(hash_rows(split), self.trained)
        trained_rows = Seen.from_splits(split.with_examples(itertools.compress(split, known)))
        return dataclasses.replace(self, images=trained_rows.images, groups=trained_rows.groups)

    def count_overlap(self, split: Split) -> dict[str, int]:
        hashes = hash_rows(split)
        trained = np.isin(hashes, self.trained)
        validated = np.isin(hashes, self.validated) & ~trained
        return {"trained_on": int(trained.sum()), "validated_on": int(validated.sum())}

    def was_validated(self, split: Split) -> np.ndarray:
        """Return, for each row, whether it helped to choose the model's epochs."""
        return np.isin(hash_rows(split), self.validated)

    def has_image(self, split: Split) -> np.ndarray:
        """Return, for each row, whether the model was trained on its image."""
        by_image = np.isin(_hash_texts(split.get_content_keys()), self.images)
        return by_image | np.isin(hash_rows(split), self.trained)

    def has_group(self, split: Split) -> np.ndarray:
        """Return, for each row, whether the model was trained on its group."""
        return np.isin(_hash_texts(example.group or "" for example in split), self.groups)

"""Questions and images as BLIP reads them, and the cache of its features for each pair."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from kraino.core.console import log, make_progress_bar
from kraino.core.files import compute_value_digest
from kraino.features.cache import FeatureCache
from kraino.features.decoding import compute_image_digest
from kraino.features.encoded import Table
from kraino.features.extraction import Extractor
from kraino.models.blip.pretrained import PretrainedBlip
from kraino.models.blip.reading import (
    MAX_ANSWER_LENGTH,
    MAX_PACKED_TOKENS,
    QuestionEncoding,
    QuestionFeatures,
)
from kraino.runtime.precision import get_precision_key
from kraino.text.tokens import tokenize

# The name of BLIP's part of an encoded image.
PART = "blip_tokens"

# Part of the cache's key: change it whenever the output of `BlipInputs.compute_records` changes.
_RECORD_FORMAT = "first state, mean state, greedy answer of 10 tokens, its log-probability"
# Questions per cache shard.
_SHARD_SIZE = 512
# An image's keys and values take 42 MB, so only those of the latest images are kept.
_MEMORY_CACHE_SIZE = 4


class BlipEncoder:
    """Runs frozen BLIP for all the answerers of one family."""

    def __init__(self, blip: PretrainedBlip) -> None:
        self.blip = blip
        self.extractor = Extractor(blip.backbone, grid=True, precision=blip.precision)
        self.cache = FeatureCache(
            blip.backbone, f"{get_precision_key(blip.precision)}, {_RECORD_FORMAT}"
        )
        self._memory = functools.lru_cache(_MEMORY_CACHE_SIZE)(self._compute_memory)

    def tokens(self, question: str) -> np.ndarray:
        # Every model refuses the same questions: those with no words, or far too many.
        tokenize(question)
        return self.blip.tokenizer.encode_question(question)

    def image_memory(self, grid: np.ndarray) -> dict[str, np.ndarray]:
        """Return the keys and values of one image's grid, (1, 1 + patches, width)."""
        return self._memory(grid.astype(np.float16, copy=False).tobytes(), grid.shape)

    def _compute_memory(self, grid: bytes, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
        return self.blip.image_memory(np.frombuffer(grid, np.float16).reshape(shape).astype("f4"))


class BlipInputs:
    """Questions, each with the row of its image. BLIP reads one only when it must."""

    grids: Table

    def __init__(
        self, encoder: BlipEncoder, questions: Sequence[str], image_rows: Sequence[int]
    ) -> None:
        self.encoder, self.image_rows = encoder, np.array(image_rows, int)
        self.tokens = [encoder.tokens(question) for question in questions]

    def sort_by_image(self, rows: np.ndarray) -> np.ndarray:
        """Sort rows so that an image's keys and values are computed once."""
        return rows[np.argsort(self.image_rows[rows], kind="stable")]

    def pack_rows(self, rows: np.ndarray, top: int = 1) -> Iterator[list[int]]:
        """Split `rows` into packs about one image, each of which fits one packed sequence."""
        # In bfloat16 a product rounds differently with its size, so each question goes alone.
        max_tokens = 0 if self.encoder.blip.precision == "bfloat16" else MAX_PACKED_TOKENS
        for _, rows_of_image in itertools.groupby(rows.tolist(), self.image_rows.__getitem__):
            pack: list[int] = []
            size = 0
            for row in rows_of_image:
                length = max(len(self.tokens[row]), 2 * top)
                if pack and size + length > max_tokens:
                    yield pack
                    pack, size = [], 0
                pack.append(row)
                size += length
            yield pack

    def encode_rows(self, *rows: int) -> QuestionEncoding:
        """Encode the questions of `rows`, which are all about one image."""
        memory = self.encoder.image_memory(self.grids[self.image_rows[list(rows[:1])]])
        return QuestionEncoding(self.encoder.blip, [self.tokens[row] for row in rows], memory)

    def get_features(self, rows: np.ndarray) -> QuestionFeatures:
        states, answers, scores = np.split(self.records[rows], [-1 - MAX_ANSWER_LENGTH, -1], axis=1)
        return QuestionFeatures(states, answers.astype(np.int32), scores[:, 0])

    def compute_records(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each question's features, concatenated into one vector."""
        for pack in self.pack_rows(rows):
            yield from np.column_stack(self.encode_rows(*pack).features()).astype(np.float32)

    @functools.cached_property
    def records(self) -> np.ndarray:
        return np.stack(list(self.compute_records(np.arange(len(self.tokens)))))


class ImageInputs(BlipInputs):
    """Questions about one encoded image."""

    def __init__(self, encoder: BlipEncoder, questions: Sequence[str], grid: np.ndarray) -> None:
        super().__init__(encoder, questions, [0] * len(questions))
        self.grids = grid


class FileInputs(BlipInputs):
    """Questions about image files. Both the grids and the questions' features are cached."""

    def __init__(
        self,
        encoder: BlipEncoder,
        questions: Sequence[str],
        image_rows: Sequence[int],
        images: Sequence[Path],
    ) -> None:
        super().__init__(encoder, questions, image_rows)
        self._images = images

    @functools.cached_property
    def grids(self) -> Table:  # type: ignore[override]
        return self.encoder.extractor.load_lazily(self._images)

    @functools.cached_property
    def records(self) -> np.ndarray:
        images, cache = [compute_image_digest(image) for image in self._images], self.encoder.cache
        pairs = zip(self.image_rows, self.tokens, strict=True)
        keys = [compute_value_digest([images[image], tokens.tolist()]) for image, tokens in pairs]
        rows = {key: row for row, key in enumerate(keys)}
        records: dict[str, np.ndarray] = {}
        for shard in cache.read(rows):
            records.update(zip(shard.digests, shard.features, strict=True))

        if missing := [row for key, row in rows.items() if key not in records]:
            self.grids  # noqa: B018 - The images come first, with a progress bar of their own.
            log.info("Reading %s questions with blip", f"{len(missing):,}")
            ordered = self.sort_by_image(np.array(missing))
            computed = make_progress_bar(
                "Questions",
                iterable=self.compute_records(ordered),
                total=len(missing),
                unit=" questions",
            )
            new = zip((keys[row] for row in ordered), computed, strict=True)
            while shard_records := dict(itertools.islice(new, _SHARD_SIZE)):
                cache.write(list(shard_records), np.stack(list(shard_records.values())))
                records.update(shard_records)
        return np.stack([records[key] for key in keys])

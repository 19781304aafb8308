"""Serves concurrent clients with one model. Only inference runs on the inference thread."""

import asyncio
import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

from PIL import Image

from kraino.app.server.store import ImageStore, StoredImage
from kraino.app.server.worker import InferenceWorker
from kraino.core.errors import KrainoError
from kraino.features.decoding import load_image, shrink_image
from kraino.features.drawing import encode_data_url
from kraino.runs.run import Run
from kraino.text.tokens import split_words

MAX_PIXELS = 64_000_000
MAX_PENDING_REQUESTS = 64
PREVIEW_SIDE = 640
# Each holds one decoded image until the model has read it, so this bounds their memory too.
DECODING_THREADS = 3


class BusyError(Exception):
    """Too many requests are waiting."""


class UnknownImageError(Exception):
    """The store does not hold an image, or no longer does."""


def list_fixed_questions(run: Run) -> list[str]:
    """Return the questions of a run that was trained on a sheet, or on a few repeated questions."""
    if run.record.fixed_questions or not (run.baseline and run.baseline.by_question):
        return list(run.questions)
    # The baseline has every repeated question, normalized. The record has the original spelling
    # of the most frequent ones.
    spellings: dict[tuple[str, ...], str] = {}
    for question in (*run.record.questions, *run.baseline.by_question):
        spellings.setdefault(tuple(split_words(question)), question)
    return list(spellings.values())


class InferenceService:
    """The logic behind the routes. Its coroutines all run on the server's event loop."""

    def __init__(self, run: Run) -> None:
        self._run, self._store, self._worker = run, ImageStore(), InferenceWorker()
        self._decoders = ThreadPoolExecutor(DECODING_THREADS, "decoding")
        self._pending_count = 0
        self.questions = list_fixed_questions(run)

    def warm_up(self) -> None:
        """Build the networks at start-up, so that the first request does not wait for them."""
        decoded = Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 20).convert("RGB")
        image = StoredImage("", self._worker.submit(self._run.look, decoded).result(), decoded)
        question = next(iter(self.questions), "what is it")
        # The model may reject this question, which must not prevent start-up.
        with contextlib.suppress(KrainoError):
            self._worker.submit(self._answer, image, question, (), 1, True).result()

    async def add_image(self, file: BinaryIO) -> StoredImage:
        """Decode and encode an upload, unless the store holds it already."""
        with self._track_request():
            return await asyncio.wrap_future(self._decoders.submit(self._decode, file))

    def get_image(self, image_id: str) -> StoredImage:
        if image := self._store.get(image_id):
            return image
        raise UnknownImageError

    async def ask(
        self, image: StoredImage, question: str, choices: Sequence[str], top: int, draw: bool
    ) -> dict[str, Any]:
        with self._track_request():
            job = self._worker.submit(self._answer, image, question, choices, top, draw)
            reply, heatmap = await asyncio.wrap_future(job)
        heatmap_url = await asyncio.to_thread(encode_data_url, heatmap) if heatmap else None
        return reply | {"image_id": image.id, "picture": heatmap_url}

    async def encode_preview(self, image: StoredImage) -> str:
        # Saving changes a Pillow image's attributes, and other threads may be saving this one.
        return await asyncio.to_thread(encode_data_url, image.preview.copy())

    @contextlib.contextmanager
    def _track_request(self) -> Iterator[None]:
        if self._pending_count >= MAX_PENDING_REQUESTS:
            raise BusyError
        self._pending_count += 1
        try:
            yield
        finally:
            self._pending_count -= 1

    def _decode(self, file: BinaryIO) -> StoredImage:
        content = file.read()
        image_id = hashlib.sha256(content).hexdigest()
        if image := self._store.get(image_id):
            return image
        decoded = load_image(content, MAX_PIXELS)
        preview = shrink_image(decoded, PREVIEW_SIDE)
        return self._worker.submit(self._encode, image_id, decoded, preview).result()

    def _encode(self, image_id: str, decoded: Image.Image, preview: Image.Image) -> StoredImage:
        # Another client may have sent the same file while this one waited.
        cached = self._store.get(image_id)
        return cached or self._store.add(StoredImage(image_id, self._run.look(decoded), preview))

    def _answer(
        self, image: StoredImage, question: str, choices: Sequence[str], top: int, draw: bool
    ) -> tuple[dict[str, object], Image.Image | None]:
        reply = self._run.ask(image.encoded, question, top=top, choices=choices).to_json()
        if not (draw and self._run.has_heatmap):
            return reply, None
        return reply, self._run.heatmap(image.preview, question, image.encoded)

"""Answering with a blend."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kraino.data.dataset import Split
from kraino.features.decoding import ImageLike, load_image
from kraino.features.encoded import EncodedImage
from kraino.models.blend.mixing import PRIOR, Mixture
from kraino.models.blend.settings import BlendRecipe
from kraino.models.contract import Classifier, Files, ServingGraph
from kraino.models.stored import encode_json
from kraino.runtime.arrays import Array, get_namespace
from kraino.runtime.network import Network

if TYPE_CHECKING:
    import keras
    from PIL import Image

STATE = "blend.json"

# Each part's own inputs, by its name.
BlendInputs = Mapping[str, object]


class BlendAnswerer(Classifier[BlendInputs]):
    """Its parts are classifiers over the same labels. The first one draws the heat map.

    Attributes:
        mixtures: How the parts are weighted, for each `Regime` that a part can detect.
        prior: The labels' log frequencies in training, (1, labels).
    """

    recipe: BlendRecipe

    def __init__(
        self,
        recipe: BlendRecipe,
        parts: Mapping[str, Classifier[object]],
        mixtures: Sequence[Mixture],
        prior: Sequence[float] | np.ndarray,
    ) -> None:
        self.recipe, self.parts, self.mixtures = recipe, parts, mixtures
        self.prior = np.array([prior], np.float32)
        self.first = next(iter(parts.values()))
        self.answers, self.has_heatmap = self.first.answers, self.first.has_heatmap
        self.limits = (
            "It is reliable only on the kinds of pictures and questions that it was trained on.",
        )
        if len(parts) == 1:
            self.limits, self.supported_questions = (
                self.first.limits,
                self.first.supported_questions,
            )

    @property
    def calibrated(self) -> bool:
        return self.mixtures[0].temperature is not None or self.first.calibrated

    @property
    def model(self) -> keras.Model | None:
        return self.first.model

    def get_networks(self) -> list[Network]:
        return [network for part in self.parts.values() for network in part.get_networks()]

    def encode_image(
        self, image: ImageLike, regions: Iterable[object] | None = None
    ) -> EncodedImage:
        decoded = load_image(image)
        encoded: dict[str, np.ndarray] = {}
        for part in self.parts.values():
            if not (part.image_part_names and part.image_part_names <= encoded.keys()):
                encoded.update(part.encode_image(decoded).parts)
        return EncodedImage(encoded, decoded.size)

    def encode_questions(self, image: EncodedImage, questions: Sequence[str]) -> BlendInputs:
        return {name: part.encode_questions(image, questions) for name, part in self.parts.items()}

    def encode_split(self, split: Split) -> BlendInputs:
        return {name: part.encode_split(split) for name, part in self.parts.items()}

    def prepare_choices(self, choices: Sequence[Sequence[str]]) -> None:
        for part in self.parts.values():
            part.prepare_choices(choices)

    def split_into_batches(self, inputs: BlendInputs, rows: np.ndarray) -> Iterator[np.ndarray]:
        return self.first.split_into_batches(next(iter(inputs.values())), rows)

    def detect_regimes(self, inputs: BlendInputs, rows: np.ndarray) -> np.ndarray:
        return np.max([p.detect_regimes(inputs[n], rows) for n, p in self.parts.items()], axis=0)

    def mix_logits(self, logits: Mapping[str, Array], regimes: Array) -> Array:
        """Combine the parts' logits, as arrays or tensors, into the blend's logits."""
        scores = {name: part.calibrate(logits[name]) for name, part in self.parts.items()}
        scores[PRIOR] = self.prior
        mixed, *others = (m.mix_scores(scores, len(self.answers)) for m in self.mixtures)
        for regime, other in enumerate(others, 1):
            mixed = get_namespace(mixed).where(regimes[:, None] == regime, other, mixed)
        return mixed

    def compute_batch_logits(self, inputs: BlendInputs, rows: np.ndarray) -> np.ndarray:
        logits = {
            name: part.compute_batch_logits(inputs[name], rows) for name, part in self.parts.items()
        }
        return self.mix_logits(logits, self.detect_regimes(inputs, rows))

    def get_own_answers(self, inputs: BlendInputs, rows: np.ndarray) -> list[str]:
        answers = (part.get_own_answers(inputs[name], rows) for name, part in self.parts.items())
        return next(filter(None, answers), [])

    def score_choices_by_part(
        self, inputs: BlendInputs, rows: np.ndarray, choices: Sequence[Sequence[str]]
    ) -> dict[str, list[np.ndarray]]:
        """Return the `score_choices` of each part and of the `PRIOR`."""
        scores = {n: part.score_choices(inputs[n], rows, choices) for n, part in self.parts.items()}
        # A choice that is no label counts as the rarest one.
        prior = self.prior[0]
        scores[PRIOR] = [
            self.answers.compute_answer_scores(c, prior).clip(prior.min()) for c in choices
        ]
        return scores

    def score_choices(
        self, inputs: BlendInputs, rows: np.ndarray, choices: Sequence[Sequence[str]]
    ) -> list[np.ndarray]:
        scores = self.score_choices_by_part(inputs, rows, choices)
        mixtures = [self.mixtures[regime] for regime in self.detect_regimes(inputs, rows)]
        return [
            np.array([*mixture.weights.values()])
            @ np.stack([scores[name][row] for name in mixture.weights])
            / (mixture.temperature or 1)
            for row, mixture in enumerate(mixtures)
        ]

    def unknown_words(self, question: str) -> tuple[str, ...]:
        first, *others = (part.unknown_words(question) for part in self.parts.values())
        return tuple(word for word in first if all(word in unknown for unknown in others))

    def heatmap(self, preview: ImageLike, image: EncodedImage, question: str) -> Image.Image:
        return self.first.heatmap(preview, image, question)

    def get_example_questions(self) -> list[str]:
        return self.first.get_example_questions()

    def files(self) -> Files:
        state = {
            "recipes": {name: dataclasses.asdict(part.recipe) for name, part in self.parts.items()},
            "mixtures": [dataclasses.asdict(mixture) for mixture in self.mixtures],
            "prior": self.prior[0].tolist(),
        }
        return {STATE: encode_json(state)} | {
            f"{name}/{file}": content
            for name, part in self.parts.items()
            for file, content in part.files().items()
        }

    def build_serving_graph(self) -> ServingGraph:
        from kraino.models.blend.graph import BlendGraph

        return BlendGraph(self)

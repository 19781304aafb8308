"""Answering with `grounded`: from the image and its mirror image, and among new choices."""

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kraino.features.decoding import ImageLike
from kraino.features.drawing import draw_heatmap
from kraino.features.encoded import EncodedImage
from kraino.models.contract import ServingGraph
from kraino.models.encoders.text import TextSpace
from kraino.models.grounded.images import GridEncoder
from kraino.models.grounded.mirroring import mirror_label_ids, mirror_word_ids
from kraino.models.grounded.settings import GroundedRecipe
from kraino.models.stored import StoredNetwork
from kraino.models.words.answerer import WordClassifier
from kraino.models.words.inputs import WordInputs
from kraino.runtime.arrays import Array, get_namespace
from kraino.runtime.network import Network
from kraino.text.vocabulary import AnswerVocabulary, Vocabulary

if TYPE_CHECKING:
    from PIL import Image

    from kraino.models.grounded.new_answers import AnswerExtender

GRIDS_PER_BATCH = 16


class TwoStageNetwork:
    """Runs the model as its image network and its answer network.

    The last grids' outputs are cached, so a further question skips the first stage.
    """

    def __init__(self, whole: Network) -> None:
        def make_stage(name: str) -> Network:
            key, label = whole.key and whole.key + name, f"the run's {name.replace('_', ' ')}"
            return Network(lambda: whole.model.get_layer(name), key, name=label)

        self.image_network, self.answer_network = (
            make_stage("image_network"),
            make_stage("answer_network"),
        )
        self.clear_cache()

    def clear_cache(self) -> None:
        self._recent: list[tuple[np.ndarray, dict[str, Array]]] = []

    def __call__(self, question: Array, grids: Array) -> dict[str, Array]:
        """Return each member's "logits" (questions, members, labels), and the "attention"."""
        return self.answer_network(self._run_image_network(grids) | {"question": question})

    def _run_image_network(self, grids: Array) -> dict[str, Array]:
        if not isinstance(grids, np.ndarray):
            return self.image_network(grids)
        # As integers, which NumPy compares many times faster than float16.
        bits = grids.view(np.uint16)
        for cached_bits, outputs in self._recent:
            if np.array_equal(bits, cached_bits):
                return outputs
        # Two are kept: an image and its mirror image.
        self._recent = [(bits, self.image_network(grids)), *self._recent[:1]]
        return self._recent[0][1]


class GroundedAnswerer(WordClassifier):
    recipe: GroundedRecipe
    images: GridEncoder
    batch_size = 128
    has_heatmap = True

    def __init__(
        self,
        recipe: GroundedRecipe,
        words: Vocabulary,
        answers: AnswerVocabulary,
        images: GridEncoder,
        text: TextSpace,
    ) -> None:
        super().__init__(recipe, words, answers, images)
        self.text = text
        self.mirrored_words = mirror_word_ids(words)
        self.mirrored_labels = mirror_label_ids(answers)
        self._extended_networks: dict[int, TwoStageNetwork] = {}

    def use(self, network: StoredNetwork) -> None:
        super().use(network)
        self._stages = TwoStageNetwork(network)

    def get_networks(self) -> list[Network]:
        return [
            *self.images.get_networks(),
            self._stages.image_network,
            self._stages.answer_network,
        ]

    def split_into_batches(self, inputs: WordInputs, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield batches of a few images, and equally many questions about each."""
        for size, groups in inputs.groups(inputs.sort_by_length(rows), self.batch_size).items():
            images = min(GRIDS_PER_BATCH, self.batch_size // size)
            yield from (groups[i : i + images].ravel() for i in range(0, len(groups), images))

    def logits(self, batch: dict[str, Array]) -> Array:
        return self._compute_mean_logits(batch, self._stages, self.mirrored_labels)

    def compute_batch_logits(self, inputs: WordInputs, rows: np.ndarray) -> np.ndarray:
        return self.logits(inputs.batch(rows, inputs.get_group_size(rows)))

    def prepare_choices(self, choices: Sequence[Sequence[str]]) -> None:
        # Embedding all new choices together is far faster than a few for each row.
        if new_labels := self.answers.find_missing_labels(
            dict.fromkeys(c for row_choices in choices for c in row_choices)
        ):
            self.text.embed(new_labels)

    def score_choices(
        self, inputs: WordInputs, rows: np.ndarray, choices: Sequence[Sequence[str]]
    ) -> list[np.ndarray]:
        """Score each row's choices. Unseen choices extend the labels for that row alone."""
        by_new_labels: dict[tuple[str, ...], list[int]] = {}
        for index, row_choices in enumerate(choices):
            by_new_labels.setdefault(
                tuple(self.answers.find_missing_labels(row_choices)), []
            ).append(index)
        scores: list[np.ndarray] = [np.empty(0)] * len(rows)
        for new_labels, indices in by_new_labels.items():
            answers, stages, mirrored = self.answers, self._stages, self.mirrored_labels
            if new_labels:
                answers, stages = answers.with_labels(new_labels), self._extend_network(new_labels)
                mirrored = mirror_label_ids(answers)
            batch = inputs.batch(rows[indices], inputs.get_group_size(rows[indices]))
            label_scores = self.calibrate(self._compute_mean_logits(batch, stages, mirrored))
            for index, row in zip(indices, label_scores, strict=True):
                scores[index] = answers.compute_answer_scores(choices[index], row)
        return scores

    def heatmap(self, preview: ImageLike, image: EncodedImage, question: str) -> Image.Image:
        outputs = self._stages(self.encode_words([question]), image.parts["whole"])
        return draw_heatmap(preview, outputs["attention"].ravel())

    def build_serving_graph(self) -> ServingGraph:
        from kraino.models.grounded.graph import GroundedGraph

        return GroundedGraph(self)

    def _compute_mean_logits(
        self, batch: dict[str, Array], stages: TwoStageNetwork, mirrored_labels: np.ndarray
    ) -> Array:
        """Return the mean logits over the members and, with the mirror, over both views."""
        xp = get_namespace(batch["question"])
        logits = xp.mean(stages(batch["question"], batch["image"])["logits"], axis=1)
        if "mirrored" not in batch:
            return logits
        question = xp.take(self.mirrored_words, batch["question"])
        mirrored_logits = xp.mean(stages(question, batch["mirrored"])["logits"], axis=1)
        return (logits + xp.take(mirrored_logits, mirrored_labels, axis=1)) / 2

    def _extend_network(self, labels: Sequence[str]) -> TwoStageNetwork:
        model = self._extender.add_answers(labels)
        stages = self._extended_networks.setdefault(
            len(labels), TwoStageNetwork(Network(lambda: model))
        )
        stages.clear_cache()
        return stages

    @functools.cached_property
    def _extender(self) -> AnswerExtender:
        model = self.model
        from kraino.models.grounded.new_answers import AnswerExtender

        return AnswerExtender(model, self.recipe, self.text, self.words)

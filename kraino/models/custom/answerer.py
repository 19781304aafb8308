"""Answering with a registered model, and restoring one that contains the user's own layers."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kraino.core.errors import KrainoError
from kraino.models.contract import Files, ServingGraph
from kraino.models.custom.builder import BUILDERS, ModelSpec
from kraino.models.custom.settings import CustomRecipe
from kraino.models.stored import MODEL_FILE, encode_json
from kraino.models.words.answerer import WordClassifier
from kraino.models.words.inputs import ImageEncoder
from kraino.runtime.arrays import Array, cast, get_namespace
from kraino.runtime.network import Network
from kraino.text.vocabulary import AnswerVocabulary, Vocabulary

if TYPE_CHECKING:
    import keras

SPEC_FILE = "builder.json"


class CustomAnswerer(WordClassifier):
    """Attributes:
    sample_logits: A stored model's output for `spec.make_sample_batch()`, if it needs its builder.
    """

    recipe: CustomRecipe  # type: ignore[assignment]
    batch_size = 64
    sample_logits: Sequence[float] = ()

    def __init__(
        self,
        recipe: CustomRecipe,
        words: Vocabulary,
        answers: AnswerVocabulary,
        images: ImageEncoder,
        spec: ModelSpec,
    ) -> None:
        super().__init__(recipe, words, answers, images)  # type: ignore[arg-type]
        self.spec, self.uses_image = spec, recipe.image != "none"
        if not self.uses_image:
            self.limits = ["It never looks at the picture.", *self.limits]
        if length := spec.question_length:
            self.limits = [*self.limits, f"It reads only the first {length} words of a question."]

    def adapt_batch(self, batch: dict[str, Array]) -> dict[str, Array]:
        """Cast the image to float32, and pad or truncate the question to `question_length`."""
        question = batch["question"]
        if length := self.spec.question_length:
            question = get_namespace(question).pad(question, ((0, 0), (0, length)))[:, :length]
        image = {"image": cast(batch["image"], "float32")} if self.uses_image else {}
        return {"question": question, **image}

    def logits(self, batch: dict[str, Array]) -> Array:
        return self.network(self.adapt_batch(batch))

    def build_serving_graph(self) -> ServingGraph:
        from kraino.models.custom.graph import CustomGraph

        return CustomGraph(self, self.spec.image_shape)

    def files(self) -> Files:
        logits = self.sample_logits
        if self.spec.needs_builder and not logits:
            logits = self.network(self.spec.make_sample_batch())[0].tolist()
        state = {"spec": dataclasses.asdict(self.spec), "sample_logits": logits}
        return {**super().files(), SPEC_FILE: encode_json(state)}

    def rebuild_model(self, content: bytes) -> keras.Model:
        """Call the registered builder, and read only the weights from the `.keras` file."""
        name = self.recipe.model_name
        if name not in BUILDERS:
            raise KrainoError(
                f"The model {name!r} contains user-defined layers or functions, and a run stores "
                "no code. Pass the file that registers it with --import FILE.py, or import that "
                "file before kraino.load."
            )
        network = Network(lambda: self.spec.build_model(self.recipe))
        with tempfile.TemporaryDirectory() as directory:
            (path := Path(directory, MODEL_FILE)).write_bytes(content)
            try:
                network.model.load_weights(path)
                error = abs(network(self.spec.make_sample_batch())[0] - self.sample_logits).max()
            except KeyError, TypeError, ValueError:
                error = np.inf
        if not error <= 1e-4 + 1e-3 * np.ptp(self.sample_logits):
            raise KrainoError(
                f"The code of {name!r} no longer builds the model that this run trained. "
                "Pass the earlier version with --import FILE.py, or train again."
            )
        return network.model

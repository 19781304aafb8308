"""`fda` inside a SavedModel. Callers pass the boxes and their labels."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import tensorflow as tf

from kraino.data.questions import MAX_WORDS
from kraino.models.contract import Tensor
from kraino.models.fda.crops import CropEncoder
from kraino.models.fda.matching import (
    SINGULAR_RULES,
    STOP_WORDS,
    compute_label_vectors,
    select_labels,
)
from kraino.models.fda.patches import PatchEncoder, pool_patches
from kraino.models.serving.text import build_lookup_table
from kraino.models.words.graph import WordGraph, gather_per_question

if TYPE_CHECKING:
    from kraino.models.fda.answerer import FdaAnswerer


class FdaGraph(WordGraph):
    answerer: FdaAnswerer
    takes_regions = True

    def __init__(self, answerer: FdaAnswerer) -> None:
        super().__init__(answerer)
        matcher, self._width = answerer.matcher, answerer.model.input["image"].shape[-1]
        self.part_shapes = {"whole": (self._width,), "regions": (None, self._width)}
        self._rows = build_lookup_table(matcher.words, len(matcher.words))
        self._stop_words = build_lookup_table(sorted(STOP_WORDS), -1)
        self._table = tf.Variable(tf.pad(matcher.vectors, ((0, 1), (0, 0))), trainable=False)
        self.resources += [self._rows, self._stop_words, self._table]

    def encode(
        self, resize: Callable[..., Tensor], inputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Encode each box. One that is empty, out of bounds or past `max_regions` gets zeros."""
        images = self.answerer.images
        boxes, image_size = inputs["boxes"], inputs["size"]
        top_left = tf.clip_by_value(tf.floor(boxes[:, :2]), 0, image_size)
        bottom_right = tf.clip_by_value(tf.math.ceil(boxes[:, 2:]), 0, image_size)
        kept = tf.where(tf.reduce_all(top_left < bottom_right, axis=1))[
            : self.answerer.recipe.max_regions
        ]
        corners = tf.gather_nd(tf.concat([top_left, bottom_right], axis=1), kept)
        whole = images.extractor.encode(resize(images.extractor.backbone.size)[None])[0]
        if isinstance(images, PatchEncoder):
            whole, patches = images.center_grid(whole)
            regions = pool_patches(patches, corners / tf.tile(image_size, [2]))
        else:
            assert isinstance(images, CropEncoder)
            regions = tf.map_fn(
                lambda box: images.crops.encode(resize(images.crops.backbone.size, box)[None])[0],
                corners,
                fn_output_signature=tf.TensorSpec([self._width]),
            )
        zeros = tf.zeros((tf.shape(boxes)[0], self._width))
        return {"whole": whole, "regions": tf.tensor_scatter_nd_update(zeros, kept, regions)}

    def batch(self, words: Tensor, ids: Tensor, parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
        whole, regions, labels = (
            gather_per_question(parts[n], ids) for n in ("whole", "regions", "labels")
        )

        def make_sequence(row: Tensor) -> Tensor:
            selected = tf.gather(regions[row], self._select_regions(words[row], labels[row]))
            used = tf.boolean_mask(selected, tf.reduce_any(selected != 0, axis=1))
            padding = tf.shape(labels)[1] - tf.shape(used)[0]
            return tf.pad(tf.concat([used, whole[row][None]], axis=0), ((0, padding), (0, 0)))

        spec = tf.TensorSpec((None, self._width))
        image = tf.map_fn(make_sequence, tf.range(tf.shape(whole)[0]), fn_output_signature=spec)
        return super().batch(words, ids, parts) | {"image": image}

    def _select_regions(self, words: Tensor, labels: Tensor) -> Tensor:
        """Match one question's words against its image's labels, as `Matcher.select` does."""
        labels = self.tokenizer.words(labels).to_tensor("", shape=(None, MAX_WORDS))
        after_of = tf.cumsum(
            tf.cast(labels == "of", "int32") * tf.sign(tf.range(MAX_WORDS)), axis=1
        )
        labels = _singularize(tf.where(after_of > 0, "", labels))
        last = tf.maximum(tf.math.count_nonzero(labels, axis=1) - 1, 0)
        heads = tf.gather(labels, last, batch_dims=1)
        nouns = _singularize(words)
        is_content_word = (self._stop_words.lookup(words) < 0) & (
            self._stop_words.lookup(nouns) < 0
        )
        nouns = tf.boolean_mask(nouns, is_content_word)
        return select_labels(
            self._lookup_vectors(nouns),
            compute_label_vectors(self._lookup_vectors(labels), self._lookup_vectors(heads)),
            nouns[:, None] == heads,
            self.answerer.recipe.match_threshold,
        )

    def _lookup_vectors(self, words: Tensor) -> Tensor:
        return tf.cast(tf.gather(self._table, self._rows.lookup(words)), "float32")


def _singularize(words: Tensor) -> Tensor:
    for pattern, replacement in SINGULAR_RULES:
        words = tf.strings.regex_replace(words, pattern, replacement)
    return words

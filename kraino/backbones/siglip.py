"""SigLIP and SigLIP 2 as backbones, which embed patches and words in one space."""

import dataclasses
import functools
import re
import string
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kraino.backbones.backbone import Backbone, TextTower
from kraino.backbones.downloads import ensure_snapshot
from kraino.core.errors import KrainoError
from kraino.core.files import compute_file_digest, compute_value_digest, read_json
from kraino.runtime.network import Network
from kraino.runtime.precision import get_precision_key, resolve_precision

if TYPE_CHECKING:
    import keras
    import sentencepiece

PROMPT = "a photo of a {}"
BATCH_SIZE = 16
WEIGHTS = "model.safetensors"

# A config.json states only what differs from these, which are transformers' defaults.
_DEFAULTS = {
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "hidden_size": 768,
    "layer_norm_eps": 1e-6,
    "max_position_embeddings": 64,
}
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclasses.dataclass(frozen=True)
class Published:
    """One of Google's checkpoints.

    Attributes:
        digest: The SHA-256 of its weights, by which a copy in a directory is recognised.
        size: The image size in its config, known here so that nothing is downloaded to learn it.
        tokenizer: The name of its SentencePiece file.
        padding: The token that pads a text after its end.
        punctuation: Whether its training texts kept their punctuation.
    """

    repository: str
    commit: str
    digest: str
    size: int = 224
    tokenizer: str = "spiece.model"
    padding: int = 1
    punctuation: bool = False

    def backbone(self, name: str, weights: Path | None) -> Backbone:
        files = [WEIGHTS, self.tokenizer]
        if weights is not None and not all((weights / file).is_file() for file in files):
            raise KrainoError(
                f"The weights of {name} must be a directory with {' and '.join(files)}: "
                f"a copy of {self.repository}."
            )
        digest = compute_file_digest(weights / WEIGHTS) if weights else self.digest
        published = digest == self.digest
        weights_id = f"{self.repository}@{self.commit}" if published else digest
        config = read_json(path) if weights and (path := weights / "config.json").is_file() else {}
        vision = _DEFAULTS | {"image_size": self.size} | config.get("vision_config", {})
        text = _DEFAULTS | config.get("text_config", {})

        def get_directory() -> Path:
            return weights or ensure_snapshot(self.repository, self.commit, files)

        def build_grid() -> keras.Model:
            from kraino.backbones.siglip_network import build_vision_tower

            return build_vision_tower(get_directory() / WEIGHTS, vision)

        def build() -> keras.Model:
            from kraino.backbones.layers import build_pooled_model

            grid = build_grid()
            return build_pooled_model(grid.input, grid.output)

        return Backbone(
            name,
            vision["image_size"],
            weights_id,
            build,
            build_grid,
            functools.partial(_SiglipTextTower, self, name, weights_id, get_directory, text),
            xla=True,
            bfloat16=True,
            int8=True,
            last_block_follows=f"block_{vision['num_hidden_layers'] - 2}",
            other_ids=(digest,) if published else (),
        )


SIGLIP = Published(
    "google/siglip-base-patch16-224",
    "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "2c63cb7d1f2e95ba501893cbb8faeb4ea9a3af295498d35097126228659c2af8",
)
SIGLIP_384 = Published(
    "google/siglip-base-patch16-384",
    "41aec1c83b32e0a6fca20ad88ba058aa5b5ea394",
    "f273e98edc393ec5ffea71518b0c9ab4b0e8dd2be43affb22d49ff659fb28605",
    size=384,
)
SIGLIP2 = Published(
    "google/siglip2-base-patch16-224",
    "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
    tokenizer="tokenizer.model",
    padding=0,
    punctuation=True,
)


class _SiglipTextTower(TextTower):
    network: Network

    def __init__(
        self,
        published: Published,
        name: str,
        weights_id: str,
        get_directory: Callable[[], Path],
        config: dict[str, Any],
        precision: str,
    ) -> None:
        self._published, self._get_directory, self._config = published, get_directory, config
        # Texts are never embedded in bfloat16, so all float precisions share one cache.
        int8 = resolve_precision(precision) == "int8"
        self.key = f"{PROMPT}, {get_precision_key('int8')}" if int8 else PROMPT
        digest = compute_value_digest([weights_id, self.key])[:16]
        self.precomputed_path = Path(__file__).with_name(f"common-words-{digest}.npz")
        self.network = Network(
            self._build,
            compute_value_digest([weights_id, config, "text"]),
            precision="int8" if int8 else "float32",
            xla=True,
            name=f"{name}'s text tower",
        )

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        vectors = dict(self._precomputed)
        if missing := [text for text in texts if text not in vectors]:
            vectors.update(zip(missing, self._run_network(missing), strict=True))
        return np.stack([vectors[text] for text in texts])

    @functools.cached_property
    def _precomputed(self) -> dict[str, np.ndarray]:
        """The embeddings from scripts/embed_common_words.py, for these weights and precision."""
        if not self.precomputed_path.exists():
            return {}
        with np.load(self.precomputed_path) as arrays:
            return dict(zip(arrays["words"].tolist(), arrays["embeddings"], strict=True))

    def _run_network(self, texts: Sequence[str]) -> np.ndarray:
        # XLA compiles each shape separately, so TensorFlow gets full batches only.
        padding = 0 if self.network.on_litert else -len(texts) % BATCH_SIZE
        tokens = np.array([self._tokenize(text) for text in [*texts, *[""] * padding]])
        batches = np.split(tokens, range(BATCH_SIZE, len(tokens), BATCH_SIZE))
        vectors = [self.network(self._read_token_embeddings(batch)) for batch in batches]
        return np.concatenate(vectors)[: len(texts)]

    def list_common_words(self) -> list[str]:
        # The tokenizer lists its pieces by frequency, and marks those that begin a word.
        pieces = map(self._tokenizer.id_to_piece, range(self._tokenizer.vocab_size()))
        return [piece[1:] for piece in pieces if re.fullmatch("▁[a-z]{2,}", piece)]

    def _tokenize(self, text: str) -> list[int]:
        prompt = PROMPT.format(text).lower()
        prompt = prompt if self._published.punctuation else prompt.translate(_NO_PUNCTUATION)
        # Every token attends to the padding, so a text needs the full length that training used.
        length = self._config["max_position_embeddings"]
        ids = [*self._tokenizer.encode(prompt)[: length - 1], self._tokenizer.eos_id()]
        return ids + [self._published.padding] * (length - len(ids))

    def _read_token_embeddings(self, tokens: np.ndarray) -> np.ndarray:
        """Read only these tokens' rows. SigLIP 2's whole table is twice the rest of its tower."""
        import safetensors

        ids, inverse_indices = np.unique(tokens, return_inverse=True)
        with safetensors.safe_open(self._get_directory() / WEIGHTS, "numpy") as tensors:
            table = tensors.get_slice("text_model.embeddings.token_embedding.weight")
            rows = np.concatenate([table[row : row + 1] for row in ids.tolist()])
        return rows[inverse_indices].astype(np.float32)

    def _build(self) -> keras.Model:
        from kraino.backbones.siglip_network import build_text_tower

        return build_text_tower(self._get_directory() / WEIGHTS, self._config)

    @functools.cached_property
    def _tokenizer(self) -> sentencepiece.SentencePieceProcessor:
        import sentencepiece

        path = self._get_directory() / self._published.tokenizer
        return sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())

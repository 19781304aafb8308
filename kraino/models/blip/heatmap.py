"""Which patches of the image BLIP reads for a question."""

import numpy as np

from kraino.models.blip.inputs import BlipEncoder
from kraino.models.blip.reading import QuestionEncoding


def compute_patch_relevance(encoder: BlipEncoder, grid: np.ndarray, question: str) -> np.ndarray:
    """Return a weight for each patch of one image's grid, row by row.

    Plain attention weights show nothing: most go to a few background patches whose values are
    nearly zero. So each weight is multiplied by the norm of its value (Kobayashi et al. 2020).
    What BLIP reads of the image even for an empty question is then subtracted.
    """
    memory = encoder.image_memory(grid)
    attention, baseline = (
        QuestionEncoding(encoder.blip, [tokens], memory).attention
        for tokens in (encoder.tokens(question), encoder.blip.tokenizer.encode_question(""))
    )
    value_norms = [
        np.linalg.norm(memory[f"value_{level}"][0], axis=-1) for level in range(len(attention))
    ]
    return ((attention - baseline) * value_norms).sum(axis=(0, 1))[1:].clip(0)

"""Autoregressive decoding. The same code runs in NumPy and in an export's graph."""

from collections.abc import Callable

from kraino.runtime.arrays import Array, cast, get_namespace, top_k, while_loop


def generate(
    first_scores: Array,
    next_scores: Callable[[Array, Array], Array],
    *,
    top: int,
    end: int,
    max_length: int,
    perturb: Callable[[Array], Array] = lambda scores: scores,
) -> tuple[Array, Array]:
    """Start from each question's `top` likeliest first tokens, and continue each greedily.

    Args:
        first_scores: The log-probabilities of the first token: (questions, tokens).
        next_scores: Returns those of the next token, (sequences, tokens), from each unfinished
            sequence's question index (sequences,) and its tokens so far (sequences, length).
        end: The token that ends an answer.
        perturb: Adds noise to the scores that tokens are picked by, in order to sample.

    Returns:
        The tokens (questions * top, longest), question by question and padded with `end`, and
        the log-probability of each sequence.
    """
    xp = get_namespace(first_scores)
    first = cast(top_k(perturb(first_scores), top), "int32")
    totals = xp.reshape(xp.take_along_axis(first_scores, first, axis=1), [-1])

    def append_token(tokens: Array, totals: Array) -> tuple[Array, Array]:
        unfinished = tokens[:, -1] != end
        rows = cast(xp.nonzero(unfinished)[0], "int32")
        scores = next_scores(rows // top, xp.take(tokens, rows, axis=0))
        chosen = cast(top_k(perturb(scores), 1), "int32")
        gains = xp.take_along_axis(scores, chosen, axis=1)[:, 0]
        # Each sequence's index among the unfinished ones.
        indices = xp.maximum(xp.cumsum(cast(unfinished, "int32")) - 1, 0)
        column = xp.where(unfinished[:, None], xp.take(chosen, indices, axis=0), end)
        return (
            xp.concatenate([tokens, column], axis=1),
            totals + xp.where(unfinished, xp.take(gains, indices, axis=0), 0.0),
        )

    tokens, totals = while_loop(
        lambda tokens, _: xp.any(tokens[:, -1] != end),
        append_token,
        (xp.reshape(first, [-1, 1]), totals),
        max_length - 1,
    )
    return tokens, totals

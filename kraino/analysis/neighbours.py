"""Finds the training questions that are most similar to each test question."""

import numpy as np
from scipy.sparse import csr_matrix, issparse

from kraino.core.paths import PathLike
from kraino.data.dataset import Split
from kraino.text.tokens import tokenize
from kraino.text.vectors import read_vectors

NEIGHBOUR_COUNT = 4
# Up to this many training rows, a question is compared with them all.
MAX_EXHAUSTIVE = 10_000
# Past that, a question or an image is compared with this many, so that time grows linearly.
MAX_CANDIDATES = 2000


def find_nearest_questions(train: Split, test: Split, word_vectors: PathLike | None) -> np.ndarray:
    """Return the training rows with the closest bags of words: (test rows, `NEIGHBOUR_COUNT`)."""
    from sklearn.feature_extraction.text import CountVectorizer

    vectorizer = CountVectorizer(analyzer=tokenize, dtype=np.float32)
    query_indices = {
        question: row for row, question in enumerate(dict.fromkeys(e.question for e in test))
    }
    bags = counts = vectorizer.fit_transform(
        [*(example.question for example in train), *query_indices]
    )
    if word_vectors is not None:
        words = vectorizer.get_feature_names_out()
        vectors = read_vectors(word_vectors, set(words))
        zeros = np.zeros_like(next(iter(vectors.values())))
        bags = counts @ np.stack([vectors.get(word, zeros) for word in words])
    if len(train) <= MAX_EXHAUSTIVE:
        rows = _search_exhaustively(bags[: len(train)], bags[len(train) :])
    else:
        rows = _search_candidates(bags, counts, len(train))
    return rows[[query_indices[example.question] for example in test]]


def _search_exhaustively(
    corpus: np.ndarray | csr_matrix, queries: np.ndarray | csr_matrix
) -> np.ndarray:
    from sklearn import config_context
    from sklearn.neighbors import NearestNeighbors

    index = NearestNeighbors(n_neighbors=min(NEIGHBOUR_COUNT, corpus.shape[0]), metric="cosine")
    # By default scikit-learn would hold a gigabyte of distances at a time, and copies of it.
    with config_context(working_memory=16):
        return index.fit(corpus).kneighbors(queries, return_distance=False)


def _search_candidates(
    bags: np.ndarray | csr_matrix, counts: csr_matrix, train_count: int
) -> np.ndarray:
    """Compare each row after `train_count` with the training rows that share its rarest words."""
    from sklearn.preprocessing import normalize

    bags, by_word = normalize(bags), counts[:train_count].tocsc()
    rows_by_word = np.split(by_word.indices, by_word.indptr[1:-1])
    nearest = []
    for row, words in enumerate(
        np.split(counts.indices, counts.indptr[1:-1])[train_count:], train_count
    ):
        postings = sorted((rows_by_word[word][:MAX_CANDIDATES] for word in words), key=len)
        # Pad with the first rows in case too few share a word.
        candidates = np.unique(
            np.concatenate([*postings, np.arange(NEIGHBOUR_COUNT)])[:MAX_CANDIDATES]
        )
        cosines = bags[candidates] @ (bags[row].toarray()[0] if issparse(bags) else bags[row])
        nearest.append(candidates[np.argsort(-cosines, kind="stable")[:NEIGHBOUR_COUNT]])
    return np.stack(nearest)

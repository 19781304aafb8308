"""Logistic regression that starts from a zero-shot classifier.

    logit of an answer = scale * cosine(image, the answer's text) + features @ weights + bias

Only `weights` is strongly regularised, so the texts dominate when there are few examples.
"""

from typing import NamedTuple

import numpy as np

from kraino.runtime.arrays import log_softmax

# A strong penalty for answers that their texts describe, and a weak one for the others.
PENALTIES = (0.3, 0.03)
_FOLD_COUNT, _MAX_CROSS_VALIDATION_IMAGES = 3, 450
# The cosines are small. Optimising the scale in this unit lets it move as fast as the weights.
_SCALE_UNIT = 10.0
# Slight penalties that keep the bias and the scale finite where the examples are separable.
_BIAS_PENALTY, _SCALE_PENALTY = 0.2, 0.1
_MAX_ITERATIONS = 100
# Limits on the images that PCA is fitted on, and on the components that it keeps.
_MAX_PCA_IMAGES, _MAX_COMPONENTS = 1500, 768


class Regression(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray
    scale: float

    def logits(self, features: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        return self.scale * cosines + features @ self.weights + self.bias


def fit_regression(
    features: np.ndarray, cosines: np.ndarray, targets: np.ndarray, penalty: float
) -> Regression:
    """Minimise the summed cross-entropy plus `penalty` times half the squared weights, by L-BFGS.

    Args:
        features: (rows, width).
        cosines, targets: (rows, answers). Each row of `targets` sums to 1.
    """
    from scipy.optimize import minimize
    from threadpoolctl import threadpool_limits

    width, answer_count = features.shape[1], targets.shape[1]

    def unpack_parameters(parameters: np.ndarray) -> Regression:
        matrix = parameters[:-1].astype(np.float32).reshape(width + 1, answer_count)
        return Regression(matrix[:-1], matrix[-1], float(parameters[-1]) * _SCALE_UNIT)

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        model = unpack_parameters(parameters)
        scores = log_softmax(model.logits(features, cosines))
        error = np.exp(scores) - targets
        decay = np.concatenate(
            [penalty * model.weights, _BIAS_PENALTY * model.bias, _SCALE_PENALTY * parameters[-1]],
            axis=None,
        )
        gradients = features.T @ error, error.sum(axis=0), _SCALE_UNIT * (error * cosines).sum()
        loss = -(scores * targets).sum(dtype=float) + decay @ parameters / 2
        return loss, np.concatenate(gradients, axis=None) + decay

    start = np.zeros((width + 1) * answer_count + 1)
    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-6}
    # NumPy and SciPy each bring a BLAS. Called in turn, each one's idle threads slow the other.
    with threadpool_limits(1, "blas"):
        result = minimize(
            compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
        )
    return unpack_parameters(result.x)


def choose_penalty(
    features: np.ndarray, cosines: np.ndarray, targets: np.ndarray, images: np.ndarray
) -> float:
    """Return the penalty with the highest likelihood under cross-validation by image."""
    rows = np.flatnonzero(np.isin(images, np.unique(images)[:_MAX_CROSS_VALIDATION_IMAGES]))
    folds = np.unique(images[rows], return_inverse=True)[1] % _FOLD_COUNT

    def compute_likelihood(penalty: float) -> float:
        total = 0.0
        for fold in np.unique(folds):
            train, held_out = rows[folds != fold], rows[folds == fold]
            model = fit_regression(features[train], cosines[train], targets[train], penalty)
            total += (
                log_softmax(model.logits(features[held_out], cosines[held_out])) * targets[held_out]
            ).sum()
        return total

    return max(PENALTIES, key=compute_likelihood)


def compute_principal_axes(features: np.ndarray) -> np.ndarray:
    """Return orthonormal axes (width, components) that span all or most of the variance.

    Regression on these is far faster than on all features, and the same for up to 768 images.
    """
    sample = features[:: -(-len(features) // _MAX_PCA_IMAGES)].astype(float)
    variances, vectors = np.linalg.eigh(sample @ sample.T)
    kept = np.flatnonzero(variances > 1e-6)[-_MAX_COMPONENTS:]
    return (sample.T @ (vectors[:, kept] / np.sqrt(variances[kept]))).astype(np.float32)

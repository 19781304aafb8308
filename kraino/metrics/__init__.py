"""Accuracy, WUPS, consensus and VQA accuracy, equal to the official scorers'."""

from kraino.metrics.scores import score
from kraino.metrics.vqa import normalize_answer, vqa_accuracy
from kraino.metrics.wordnet import word_similarity
from kraino.metrics.wups import wups

__all__ = ["normalize_answer", "score", "vqa_accuracy", "word_similarity", "wups"]

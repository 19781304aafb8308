"""Tokens, vocabularies, training targets and word vectors."""

from kraino.text.tokens import tokenize
from kraino.text.vocabulary import Vocabulary

__all__ = ["Vocabulary", "tokenize"]

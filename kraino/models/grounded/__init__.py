"""`grounded`: attention that finds the words of a question among the patches of an image."""

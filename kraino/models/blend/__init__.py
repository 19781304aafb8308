"""`blend`: the answers of several families, weighed on validation."""

"""`probe`: a linear classifier per question, which starts from what its answers mean."""

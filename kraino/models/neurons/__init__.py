"""The models of "Ask Your Neurons": `refined`, `original` and `question-only`."""

"""Model selection: folds, out-of-fold predictions and confidence thresholds."""

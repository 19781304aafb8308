"""BLIP (Li et al. 2022): ready to ask as it is, or adapted to a data set by a small head."""

"""Image decoding, feature extraction and the HDF5 cache."""

"""The base of the models that read pooled image features."""

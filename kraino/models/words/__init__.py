"""The base of the models that read word ids."""

"""Trains a network on one device or many: `Model.fit`, its batches and its callbacks."""

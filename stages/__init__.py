"""Streaming wrappers over the models: one class for each way to fill a slot."""

"""Functions on arrays, the gallery and the bundled background models."""

"""A local page on a running pipeline, fed by its taps."""

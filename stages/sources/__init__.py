"""Sources: the stages that fill the capture slot, and the only ones that do I/O."""

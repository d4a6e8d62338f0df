"""What `whovox train` needs to build the encoder. Only `network`, `fit` and `export` import PyTorch."""

"""What `whovox train` needs to build the encoder. Only `network` and `fit` import PyTorch."""

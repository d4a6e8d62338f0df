"""Messages, their msgpack form, and the sockets that carry them."""

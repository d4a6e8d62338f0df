"""whovox says who is speaking."""

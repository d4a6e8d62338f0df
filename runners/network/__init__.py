"""Terminals, servers, and slots that run on other hosts."""

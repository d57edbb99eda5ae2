"""Sockets and signals."""

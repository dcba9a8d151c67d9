"""Bi-temporal history of the source tables, committed together with each source's position."""

"""Copies of the warehouse's data: exports, backups, and the way back from one.

The process that has the warehouse sends pieces to a `Sink`, and the one that was asked writes the files.
"""

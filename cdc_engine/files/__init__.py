"""Turns files into history: `inbox` decides what a file is to its table, and `load` commits it.

A file says, for its date, what some keys were. A key's timeline is those statements in order of date, so it
cannot depend on the order of delivery.
"""

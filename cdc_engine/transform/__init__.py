"""Keeps the star current from staged history, with a checkpoint of its own.

`compiler` turns SELECTs into models and relation trees, `incremental` finds and recomputes the rows
that a change can touch, and `kinds` stores them as tables, dimensions, facts and calendars.
"""

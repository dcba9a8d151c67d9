"""Surveys a folder: which files make a table, and the options with which all of them load as they are."""

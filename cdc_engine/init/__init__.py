"""From a database or a folder to a project: a survey gives a `Draft`, `star` proposes models, and both are written."""

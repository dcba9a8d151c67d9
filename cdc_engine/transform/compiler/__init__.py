"""From the SELECTs of a project to checked, ordered models, each with a tree of relations."""

"""The loops that run a project, and the ways other commands reach a running one."""

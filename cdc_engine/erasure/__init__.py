"""The only two ways in which history is removed: `prune` by age, and `forget` by key or column."""

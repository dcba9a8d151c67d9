"""Works out which rows of a model a change can touch, and computes only those."""

"""What it costs to keep models current, and how fresh they are."""

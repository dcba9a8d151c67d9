"""Row counts and sums, each set against those that came before: of a model's periods, or of a table's files."""

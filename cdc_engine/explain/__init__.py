"""Says why rows changed, and where rows and columns come from. It writes nothing but scratch tables.

`past` computes the star of another moment. `outline` and `walk` follow a SELECT's rows down to its inputs, and
`tracer` goes on through the models to staging. `diff`, `row_lineage` and `column_lineage` give the answers.
"""

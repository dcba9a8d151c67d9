"""TPC-H's orders as a source: its tables, random changes to them, and a check of the star that is made of them."""

# Each table also has updated_at and is_deleted, as a loader would leave it.
sources:
  - name: main
    tables: [{name: nation}, {name: customer}, {name: part}, {name: orders}, {name: lineitem}]

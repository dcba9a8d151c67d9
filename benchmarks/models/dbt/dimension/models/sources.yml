sources:
  - name: main
    tables: [{name: customers}]

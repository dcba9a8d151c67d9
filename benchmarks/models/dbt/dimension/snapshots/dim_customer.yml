snapshots:
  - name: dim_customer
    relation: source('main', 'customers')
    # The faster of dbt's two strategies.
    config: {unique_key: id, strategy: timestamp, updated_at: updated_at}

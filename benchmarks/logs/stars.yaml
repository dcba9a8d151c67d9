bulk:
  dim_customer:
    kind: dimension
    key: customer_id
    track: city
    sql: select id as customer_id, name, city from shop.customers
  dim_date: {kind: calendar}
  fact_orders:
    kind: fact
    key: id
    dimensions:
      customer_key: {dimension: dim_customer, by: customer_id, at: created_at}
      date_key: {dimension: dim_date, by: created_at}
    sql: select id, customer_id, created_at, status, amount, qty from shop.orders
  totals:
    kind: table
    key: city
    sql: |
      select c.city, sum(f.amount) as amount
      from star.fact_orders f join star.dim_customer c using (customer_key)
      group by c.city

oltp:
  dim_account:
    kind: dimension
    key: account_id
    track: standing
    sql: |
      select aid as account_id, bid as branch_id, case when abalance < 0 then 'overdrawn' else 'in credit' end as standing
      from shop.pgbench_accounts
  dim_teller:
    kind: dimension
    key: teller_id
    sql: select tid as teller_id, bid as branch_id from shop.pgbench_tellers
  dim_date: {kind: calendar}
  fact_payments:
    kind: fact
    key: [account_id, teller_id, paid_at]
    dimensions:
      account_key: {dimension: dim_account, by: account_id, at: paid_at}
      teller_key: {dimension: dim_teller, by: teller_id}
      date_key: {dimension: dim_date, by: paid_at}
    sql: |
      select aid as account_id, tid as teller_id, mtime as paid_at, sum(delta) as amount
      from shop.pgbench_history
      group by all
  totals:
    kind: table
    key: branch_id
    sql: |
      select t.branch_id, sum(f.amount) as amount
      from star.fact_payments f join star.dim_teller t using (teller_key)
      group by t.branch_id

# A star over pgbench's tables:
#
#   pgbench --initialize "$BANK_URL"
#   psql "$BANK_URL" -c 'alter table pgbench_history replica identity full'    # it has no key
#   cdc run -c config/pgbench
name: pgbench

sources:
  bank:
    url: ${BANK_URL}
    tables: ["pgbench_*"]

models:
  dim_account:
    kind: dimension
    key: account_id
    track: standing
    sql: |
      select aid as account_id, bid as branch_id, abalance as balance,
             case when abalance < 0 then 'overdrawn' else 'in credit' end as standing
      from bank.pgbench_accounts

  dim_teller:
    kind: dimension
    key: teller_id
    sql: |
      select t.tid as teller_id, b.bid as branch_id
      from bank.pgbench_tellers t
      join bank.pgbench_branches b on b.bid = t.bid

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
      from bank.pgbench_history
      group by all

  branch_totals:
    kind: table
    key: branch_id
    sql: |
      select t.branch_id, sum(f.amount) as amount
      from star.fact_payments f
      join star.dim_teller t using (teller_key)
      group by t.branch_id

dim_customer:
  kind: dimension
  key: customer_id
  track: [nation, segment]
  sql: |
    select c_custkey as customer_id, c_name as name, c_address as address, c_phone as phone,
           c_mktsegment as segment, n_name as nation
    from shop.customer join shop.nation on n_nationkey = c_nationkey

dim_part:
  kind: dimension
  key: part_id
  track: [brand, price]
  sql: |
    select p_partkey as part_id, p_name as name, p_brand as brand, p_type as type, p_retailprice as price
    from shop.part

dim_date: {kind: calendar}

fact_sales:
  kind: fact
  key: [order_id, line_no]
  dimensions:
    customer_key: {dimension: dim_customer, by: customer_id, at: ordered_on}
    part_key: {dimension: dim_part, by: part_id, at: ordered_on}
    date_key: {dimension: dim_date, by: ordered_on}
  sql: |
    select l_orderkey as order_id, l_linenumber as line_no, o_custkey as customer_id, l_partkey as part_id,
           o_orderdate as ordered_on, o_orderstatus as status, l_quantity as quantity,
           l_extendedprice * (1 - l_discount) as revenue
    from shop.lineitem join shop.orders on o_orderkey = l_orderkey

daily_sales:
  kind: table
  key: [ordered_on, nation]
  sql: |
    select f.ordered_on, c.nation, count(*) as lines, sum(f.revenue) as revenue
    from star.fact_sales f join star.dim_customer c using (customer_key)
    group by all

customer_value:
  kind: table
  key: customer_id
  sql: |
    select customer_id, count(distinct order_id) as orders, sum(revenue) as revenue, max(ordered_on) as last_order
    from star.fact_sales
    group by customer_id

name: demo

sources:
  shop:
    url: ${SHOP_URL}
    tables: [customers, products, orders, order_lines]

models:
  dim_customer:
    kind: dimension
    key: customer_id
    track: city
    sql: select id as customer_id, name, city from shop.customers

  dim_product:
    kind: dimension
    key: product_id
    sql: select id as product_id, name from shop.products

  dim_date: {kind: calendar}

  fact_sales:
    kind: fact
    key: [order_id, line_no]
    dimensions:
      customer_key: {dimension: dim_customer, by: customer_id, at: ordered_at}
      product_key: {dimension: dim_product, by: product_id}
      date_key: {dimension: dim_date, by: ordered_at}
    sql: |
      select l.order_id, l.line_no, o.customer_id, l.product_id, o.ordered_at, l.quantity * l.price as amount
      from shop.order_lines l
      join shop.orders o on o.id = l.order_id

  sales_by_city:
    kind: table
    key: city
    sql: |
      select c.city, count(*) as lines, sum(f.amount) as revenue
      from star.fact_sales f
      join star.dim_customer c using (customer_key)
      group by c.city

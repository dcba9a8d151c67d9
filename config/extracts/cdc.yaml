# A star from a folder of files, with no server. All the data is made up. In this folder:
#   cdc run --once
#   cdc query "select * from star.monthly_sales order by all"
#   cdc rejects
name: extracts

sources:
  erp:
    path: landing
    tables:
      customers:          # the whole table each month; February's was saved with semicolons and decimal commas
        dated: customers_%Y-%m-%d.csv
        key: customer_id
        columns: {customer_id: integer, credit_limit: "decimal(9,2)"}
      products:           # one file, replaced when it changes
        files: products.jsonl
        key: sku
      sales:              # the month's inserts, updates and deletes; one row is malformed on purpose
        dated: sales_%Y-%m-%d.csv
        mode: delta
        op_column: op
        key: sale_id
        columns: {sale_id: integer, sold_on: date, customer_id: integer, quantity: integer, price: "decimal(9,2)"}

models:
  dim_customer:
    kind: dimension
    key: customer_id
    track: city           # a new version from the date of the file that shows the move

  dim_product: {kind: dimension, key: sku}

  dim_date: {kind: calendar}

  fact_sales:
    kind: fact
    key: sale_id
    dimensions:
      customer_key: {dimension: dim_customer, by: customer_id, at: sold_on}
      product_key: {dimension: dim_product, by: sku}
      date_key: {dimension: dim_date, by: sold_on}

  monthly_sales:
    kind: table
    key: [year, month, city, category]

{# The fact no longer says which customer an order has left, so this cannot be incremental. #}
{{ config(materialized='table') }}

select customer_id, count(distinct order_id) as orders, sum(revenue) as revenue, max(ordered_on) as last_order
from {{ ref('fact_sales') }}
group by customer_id

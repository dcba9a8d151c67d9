{# Random changes touch nearly every day, so an incremental mart would read as much. #}
{{ config(materialized='table') }}

select f.ordered_on, c.nation, count(*) as lines, sum(f.revenue) as revenue
from {{ ref('fact_sales') }} f join {{ ref('dim_customer') }} c using (customer_key)
group by all

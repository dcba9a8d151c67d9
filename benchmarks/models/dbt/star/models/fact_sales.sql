{# Whole orders are replaced, since a key of one column is the fastest to delete by. #}
{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='order_id',
          post_hook='delete from {{ this }} where is_deleted') }}

select l_orderkey as order_id, l_linenumber as line_no, o_custkey as customer_id, l_partkey as part_id,
       o_orderdate as ordered_on, o_orderstatus as status, l_quantity as quantity,
       l_extendedprice * (1 - l_discount) as revenue, c.customer_key, p.part_key,
       (year(o_orderdate) * 10000 + month(o_orderdate) * 100 + day(o_orderdate))::int as date_key,
       greatest(l.updated_at, o.updated_at) as updated_at, l.is_deleted
from {{ source('main', 'lineitem') }} l
join {{ source('main', 'orders') }} o on o_orderkey = l_orderkey
join {{ ref('dim_customer') }} c on c.customer_id = o_custkey
    and o_orderdate >= c.dbt_valid_from and o_orderdate < coalesce(c.dbt_valid_to, 'infinity')
join {{ ref('dim_part') }} p on p.part_id = l_partkey
    and o_orderdate >= p.dbt_valid_from and o_orderdate < coalesce(p.dbt_valid_to, 'infinity')
{% if is_incremental() %}
{% set since = run_query('select max(updated_at)::text from ' ~ this).rows[0][0] if execute %}
where l_orderkey in (
    select l_orderkey from {{ source('main', 'lineitem') }} where updated_at > '{{ since }}'
    union
    select o_orderkey from {{ source('main', 'orders') }} where updated_at > '{{ since }}'
)
{% endif %}

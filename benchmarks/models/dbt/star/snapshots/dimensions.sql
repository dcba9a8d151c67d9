{# The keys are integers, which join faster than dbt's own, an MD5 in hex. #}

{% snapshot dim_customer %}
{{ config(unique_key='customer_id', strategy='timestamp', updated_at='updated_at') }}
select hash(c_custkey, c.updated_at) as customer_key, c_custkey as customer_id, c_name as name, c_address as address,
       c_phone as phone, c_mktsegment as segment, n_name as nation, c.updated_at
from {{ source('main', 'customer') }} c join {{ source('main', 'nation') }} on n_nationkey = c_nationkey
{% endsnapshot %}

{% snapshot dim_part %}
{{ config(unique_key='part_id', strategy='timestamp', updated_at='updated_at') }}
select hash(p_partkey, updated_at) as part_key, p_partkey as part_id, p_name as name, p_brand as brand, p_type as type,
       p_retailprice as price, updated_at
from {{ source('main', 'part') }}
{% endsnapshot %}

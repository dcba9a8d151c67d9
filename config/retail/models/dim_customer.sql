select
    c.email,
    c.first_name || ' ' || c.last_name as name,
    c.tier,
    coalesce(k.region, 'Elsewhere') as region
from star.customers c
left join stores.countries k on k.code = c.country_code

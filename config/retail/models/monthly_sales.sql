select d.year, d.month, c.region, f.payment, count(*) as sales, sum(f.gross) as gross
from star.fact_sales f
join star.dim_customer c using (customer_key)
join star.dim_date d using (date_key)
group by all

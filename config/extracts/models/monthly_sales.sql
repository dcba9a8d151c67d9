select d.year, d.month, c.city, p.category, count(*) as sales, sum(f.amount) as amount
from star.fact_sales f
join star.dim_date d using (date_key)
join star.dim_customer c using (customer_key)
join star.dim_product p using (product_key)
group by d.year, d.month, c.city, p.category

select customer_id, name, city, credit_limit
from erp.customers

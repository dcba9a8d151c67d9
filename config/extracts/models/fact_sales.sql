select sale_id, sold_on, customer_id, sku, quantity, quantity * price as amount
from erp.sales

select sku, name, category
from erp.products

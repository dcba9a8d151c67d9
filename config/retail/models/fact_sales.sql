select channel, sale_no, email, sold_at, payment, gross, cast(gross * 0.813 as decimal(12, 2)) as net
from star.sales

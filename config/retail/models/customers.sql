-- People sign up more than once. The latest sign-up for an address counts.
select lower(trim(email)) as email, first_name, last_name, country_code, tier
from web.signups
qualify row_number() over (partition by lower(trim(signups.email)) order by id desc) = 1

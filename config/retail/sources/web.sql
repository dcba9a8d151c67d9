create table signups (
    id int primary key, email text not null, first_name text, last_name text, country_code text, tier text
);
create table orders (
    id bigint primary key, email text, placed_at timestamptz not null, method text, status text, total numeric(12, 2)
);

insert into signups values
    (1, 'one@example.com', 'Customer', 'One', 'PT', 'basic'),
    (2, 'two@example.com', 'Customer', 'Two', 'NO', 'basic'),
    (3, ' One@Example.com', 'Customer', 'One', 'PT', 'silver');
insert into orders values
    (1, 'one@example.com', '2024-03-05 10:00Z', 'cc', 'paid', 40.00),
    (2, 'TWO@example.com', '2024-03-31 23:30Z', 'wire', 'paid', 100.00),
    (3, 'two@example.com', '2024-03-06 09:00Z', 'cc', 'test', 1.00);

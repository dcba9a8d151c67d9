create table customers (id int primary key, name text not null, city text not null);
create table products (id int primary key, name text not null, price numeric(8, 2) not null);
create table orders (
    id bigint generated always as identity primary key,
    customer_id int not null references customers,
    ordered_at timestamptz not null default now()
);
create table order_lines (
    order_id bigint references orders on delete cascade,
    line_no int,
    product_id int not null references products,
    quantity int not null,
    price numeric(8, 2) not null,
    primary key (order_id, line_no)
);

insert into customers values
    (1, 'Corner Cafe', 'Lisbon'), (2, 'Harbour Hotel', 'Oslo'), (3, 'Station Kiosk', 'Vienna'), (4, 'Park Canteen', 'Lisbon');
insert into products values (1, 'Coffee', 12.50), (2, 'Tea', 7.20), (3, 'Cocoa', 9.90);

create procedure place_orders(how_many int) language sql as $$
    with placed as (
        insert into orders (customer_id) select 1 + n % 4 from generate_series(1, how_many) n returning id
    )
    insert into order_lines
    select placed.id, products.id, products.id, 1 + floor(random() * 5), products.price
    from placed join products on products.id <= 1 + placed.id % 3
$$;

call place_orders(200);

-- A rental shop: long chains of lookups, a circle between store and staff, and three bridges.
create table country (country_id int primary key, country varchar(50) not null, last_update timestamp not null);
create table city (city_id int primary key, city varchar(50) not null, country_id int not null references country, last_update timestamp not null);
create table address (address_id int primary key, address varchar(50) not null, district varchar(20), city_id int not null references city, postal_code varchar(20), phone varchar(20), last_update timestamp not null);
create table language (language_id int primary key, name varchar(20) not null, last_update timestamp not null);
create table category (category_id int primary key, name varchar(25) not null, last_update timestamp not null);
create table actor (actor_id int primary key, first_name varchar(45) not null, last_name varchar(45) not null, last_update timestamp not null);
create table film (film_id int primary key, title varchar(128) not null, release_year int, language_id int not null references language, original_language_id int references language, rental_rate numeric(6,2) not null, length int, rating varchar(20), last_update timestamp not null);
create table film_actor (actor_id int references actor, film_id int references film, last_update timestamp not null, primary key (actor_id, film_id));
create table film_category (film_id int references film, category_id int references category, last_update timestamp not null, primary key (film_id, category_id));
create table store (store_id int primary key, manager_staff_id int not null references staff, address_id int not null references address, last_update timestamp not null);
create table staff (staff_id int primary key, first_name varchar(45) not null, last_name varchar(45) not null, address_id int not null references address, store_id int not null references store, active boolean not null, username varchar(20) not null, password varchar(40), last_update timestamp not null);
create table customer (customer_id int primary key, store_id int not null references store, first_name varchar(45) not null, last_name varchar(45) not null, email varchar(50), address_id int not null references address, active boolean not null, create_date date not null, last_update timestamp);
create table inventory (inventory_id int primary key, film_id int not null references film, store_id int not null references store, last_update timestamp not null);
create table rental (rental_id int primary key, rental_date timestamp not null, inventory_id int not null references inventory, customer_id int not null references customer, return_date timestamp, staff_id int not null references staff, last_update timestamp not null);
create table payment (payment_id int primary key, customer_id int not null references customer, staff_id int not null references staff, rental_id int references rental, amount numeric(6,2) not null, payment_date timestamp not null);

-- As a web framework makes them: every key is `id`, and every table has two stamps.
create table organizations (id int primary key, name varchar(40) not null, plan varchar(20), api_key varchar(40), created_at timestamp not null, updated_at timestamp not null);
create table countries (id int primary key, code varchar(20) not null, name varchar(40) not null, unique (code));
create table addresses (id int primary key, street varchar(40), city varchar(40), country_code varchar(20) references countries (code), latitude numeric(9,2), created_at timestamp not null, updated_at timestamp not null);
create table users (id int primary key, organization_id int not null references organizations, email varchar(40) not null, encrypted_password varchar(60) not null, reset_password_token varchar(40), password_changed_at timestamp, role varchar(20), created_at timestamp not null, updated_at timestamp not null);
create table specialties (id int primary key, name varchar(40) not null, parent_id int references specialties);
create table doctors (id int primary key, user_id int not null references users, specialty_id int references specialties, created_at timestamp not null, updated_at timestamp not null);
create table insurers (id int primary key, name varchar(40) not null, address_id int references addresses);
create table patients (id int primary key, first_name varchar(40), date_of_birth date, ssn varchar(20), home_address_id int references addresses, billing_address_id int references addresses, insurer_id int references insurers, last_appointment_id int references appointments, created_at timestamp not null, updated_at timestamp not null);
create table rooms (id int primary key, organization_id int not null references organizations, floor int, capacity int, created_at timestamp not null, updated_at timestamp not null);
create table appointments (id int primary key, patient_id int not null references patients, doctor_id int not null references doctors, referred_by_id int references doctors, room_id int references rooms, starts_at timestamp not null, ends_at timestamp, status varchar(20), created_at timestamp not null, updated_at timestamp not null);
create table drugs (id int primary key, code varchar(20) not null, name varchar(40) not null, price numeric(8,2), unique (code));
create table prescriptions (id int primary key, appointment_id int not null references appointments, drug_code varchar(20) not null references drugs (code), dose numeric(8,2), created_at timestamp not null, updated_at timestamp not null);
create table bills (id int primary key, appointment_id int not null references appointments, total numeric(10,2) not null, created_at timestamp not null, updated_at timestamp not null);
create table bill_items (id int primary key, bill_id int not null references bills, name varchar(40), amount numeric(10,2) not null);
create table page_views (user_id int references users, path varchar(40), viewed_at timestamp);
create table schema_migrations (version varchar(20) primary key);

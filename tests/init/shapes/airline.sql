create table countries (iso_code varchar(20) primary key, name varchar(40) not null, continent varchar(20));
create table cities (id integer primary key, name varchar(40), country_code varchar(20) references countries (iso_code));
create table airports (iata varchar(20) primary key, name varchar(40), city_id integer references cities (id));
create table manufacturers (id integer primary key, name varchar(40));
create table airframe_types (
    code varchar(20) primary key, manufacturer_id integer references manufacturers (id), model varchar(20), seats integer
);
create table airframes (
    tail_number varchar(20) primary key, type_code varchar(20) references airframe_types (code), delivered_on date,
    status varchar(20), flight_hours numeric(10, 2)
);
create table routes (
    id integer primary key, origin varchar(20) references airports (iata),
    destination varchar(20) references airports (iata), distance_km integer
);
create table flights (
    id integer primary key, route_id integer references routes (id),
    tail_number varchar(20) references airframes (tail_number), scheduled_departure timestamp not null, fuel_kg integer
);
create table passengers (
    id integer primary key, first_name varchar(40), last_name varchar(40), passport_number varchar(20), date_of_birth date
);
create table bookings (
    ref varchar(20) primary key, booked_by integer references passengers (id), booked_at timestamp not null,
    total_amount numeric(10, 2)
);
create table tickets (
    ticket_no varchar(20) primary key, booking_ref varchar(20) references bookings (ref),
    passenger_id integer references passengers (id), taxes numeric(8, 2)
);
create table ticket_segments (
    ticket_no varchar(20) references tickets (ticket_no), flight_id integer references flights (id), fare numeric(10, 2),
    primary key (ticket_no, flight_id)
);
create table crew_members (id integer primary key, full_name varchar(40), base varchar(20) references airports (iata));
create table crew_assignments (
    flight_id integer references flights (id), crew_member_id integer references crew_members (id),
    primary key (flight_id, crew_member_id)
);
create table defects (
    id integer primary key, title varchar(40), tail_number varchar(20) references airframes (tail_number),
    reported_by integer references crew_members (id), reported_at timestamp not null, resolved_at timestamp
);
create table repairs (id integer primary key, defect_id integer references defects (id), done_on date, hours integer);
create table remarks (id integer primary key, defect_id integer references defects (id), created_at timestamp not null);
create table attachments (id integer primary key, remark_id integer references remarks (id), name varchar(40));
create table status_changes (
    id integer primary key, defect_id integer references defects (id), status varchar(20), changed_at timestamp not null
);

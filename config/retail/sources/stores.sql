create table countries (code text primary key, region text not null);
create table receipts (
    receipt_no bigint primary key, loyalty_email text, printed_at timestamptz not null, tender int, cents int,
    voided boolean not null default false
);

insert into countries values ('PT', 'South'), ('ES', 'South'), ('NO', 'North');
insert into receipts values
    (1, 'one@example.com', '2024-03-07 12:00Z', 2, 1050, false),
    (2, null, '2024-03-07 12:05Z', 1, 300, false),
    (3, null, '2024-03-07 12:06Z', 1, 9900, true),
    (4, 'two@example.com', '2024-03-08 15:00Z', 7, 2000, false);

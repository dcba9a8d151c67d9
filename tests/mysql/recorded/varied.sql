-- The *-varied.binlog files were made as changes.sql says. They hold the types and events that it lacks.
-- A line that begins with a server's name in a comment was run on that server alone.
create database shop;
use shop;
create table parent (id int primary key);
create table t (
    id int primary key, f float, d double, bits bit(11), y year, day date, stamp timestamp(6) null, cents decimal(9,2),
    wide decimal(50,20), name varchar(300), fixed char(3), wider varchar(9) charset utf16, place point, document json,
    foreign key (id) references parent (id) on delete cascade on update cascade
) charset utf8mb4;
/* mariadb */ alter table t modify name varchar(300) compressed;
insert into parent values (1), (2), (3);
flush binary logs;
insert into t values (1, 1.5, -2.5, 5, 2024, '2024-02-29', '2024-02-29 10:00:00.5', -1.25, 1.5, repeat('x', 200), 'é', 'é', point(1, 2), json_object('a', json_array(1, 70000, 1e30, true, null, json_array(json_object('b', 'c'))), 'd', 1.25, 'e', date'2024-02-29', 'f', time'10:00:00', 'g', x'61'));
/* mysql */ set gtid_next = 'automatic:tag';
xa start 'x'; insert into t (id) values (2); xa end 'x'; xa prepare 'x'; xa commit 'x';
set binlog_row_image = minimal; update t set f = 2; update parent set id = 4 where id = 2; set binlog_row_image = full;
COMPRESS;
update t set id = 3 where id = 1;
delete from parent where id = 3;
truncate t;
alter table t rename column f to g, drop d;
flush binary logs;

-- The tables of TPC-H: a prefix on every column, and a composite foreign key.
create table region (r_regionkey int primary key, r_name varchar(25) not null, r_comment varchar(152));
create table nation (n_nationkey int primary key, n_name varchar(25) not null, n_regionkey int not null references region, n_comment varchar(152));
create table part (p_partkey int primary key, p_name varchar(55) not null, p_brand varchar(20) not null, p_type varchar(25) not null, p_size int not null, p_retailprice numeric(15,2) not null);
create table supplier (s_suppkey int primary key, s_name varchar(25) not null, s_nationkey int not null references nation, s_acctbal numeric(15,2) not null);
create table partsupp (ps_partkey int references part, ps_suppkey int references supplier, ps_availqty int not null, ps_supplycost numeric(15,2) not null, primary key (ps_partkey, ps_suppkey));
create table customer (c_custkey int primary key, c_name varchar(25) not null, c_nationkey int not null references nation, c_acctbal numeric(15,2) not null, c_mktsegment varchar(20) not null);
create table orders (o_orderkey int primary key, o_custkey int not null references customer, o_orderstatus varchar(20) not null, o_totalprice numeric(15,2) not null, o_orderdate date not null, o_comment varchar(79));
create table lineitem (l_orderkey int references orders, l_partkey int not null, l_suppkey int not null, l_linenumber int, l_quantity numeric(15,2) not null, l_extendedprice numeric(15,2) not null, l_shipdate date not null, l_commitdate date not null, l_comment varchar(44), primary key (l_orderkey, l_linenumber), foreign key (l_partkey, l_suppkey) references partsupp);

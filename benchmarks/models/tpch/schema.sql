create table nation (n_nationkey int, n_name text, n_regionkey int, n_comment text);
create table customer (
    c_custkey bigint, c_name text, c_address text, c_nationkey int, c_phone text, c_acctbal numeric(15, 2),
    c_mktsegment text, c_comment text
);
create table part (
    p_partkey bigint, p_name text, p_mfgr text, p_brand text, p_type text, p_size int, p_container text,
    p_retailprice numeric(15, 2), p_comment text
);
create table orders (
    o_orderkey bigint, o_custkey bigint, o_orderstatus text, o_totalprice numeric(15, 2), o_orderdate date,
    o_orderpriority text, o_clerk text, o_shippriority int, o_comment text
);
create table lineitem (
    l_orderkey bigint, l_partkey bigint, l_suppkey bigint, l_linenumber int, l_quantity numeric(15, 2),
    l_extendedprice numeric(15, 2), l_discount numeric(15, 2), l_tax numeric(15, 2), l_returnflag text,
    l_linestatus text, l_shipdate date, l_commitdate date, l_receiptdate date, l_shipinstruct text, l_shipmode text,
    l_comment text
);

-- Queries derived from TPC-H, each under the number that it has there.

-- 1
SELECT l_returnflag, l_linestatus, count(*), sum(l_quantity), sum(l_extendedprice),
  sum(l_extendedprice * (1 - l_discount)), sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
  avg(l_quantity), avg(l_extendedprice), avg(l_discount)
FROM lineitem WHERE l_shipdate <= date '1998-12-01' - {days} GROUP BY 1, 2 ORDER BY 1, 2;

-- 3
SELECT o_orderkey, o_orderdate, o_shippriority, sum(l_extendedprice * (1 - l_discount)) revenue
FROM customer JOIN orders ON o_custkey = c_custkey JOIN lineitem ON l_orderkey = o_orderkey
WHERE c_mktsegment = '{segment}' AND o_orderdate < '{day}' AND l_shipdate > '{day}'
GROUP BY 1, 2, 3 ORDER BY revenue DESC, o_orderdate LIMIT 10;

-- 4
SELECT o_orderpriority, count(*) FROM orders
WHERE o_orderdate >= '{month}' AND o_orderdate < date '{month}' + interval '3 months'
  AND EXISTS (SELECT FROM lineitem WHERE l_orderkey = o_orderkey AND l_commitdate < l_receiptdate)
GROUP BY 1 ORDER BY 1;

-- 5
SELECT n_name, sum(l_extendedprice * (1 - l_discount)) revenue
FROM region JOIN nation ON n_regionkey = r_regionkey JOIN customer ON c_nationkey = n_nationkey
  JOIN orders ON o_custkey = c_custkey JOIN lineitem ON l_orderkey = o_orderkey
  JOIN supplier ON s_suppkey = l_suppkey AND s_nationkey = c_nationkey
WHERE r_regionkey = {region} AND o_orderdate BETWEEN '{year}-01-01' AND '{year}-12-31'
GROUP BY 1 ORDER BY revenue DESC;

-- 6
SELECT sum(l_extendedprice * l_discount) FROM lineitem
WHERE l_shipdate BETWEEN '{year}-01-01' AND '{year}-12-31'
  AND l_discount BETWEEN {discount} - 0.01 AND {discount} + 0.01 AND l_quantity < {quantity};

-- 7
SELECT seller.n_name, buyer.n_name, extract(year FROM l_shipdate),
  sum(l_extendedprice * (1 - l_discount))
FROM lineitem JOIN supplier ON s_suppkey = l_suppkey JOIN orders ON o_orderkey = l_orderkey
  JOIN customer ON c_custkey = o_custkey JOIN nation seller ON seller.n_nationkey = s_nationkey
  JOIN nation buyer ON buyer.n_nationkey = c_nationkey
WHERE l_shipdate BETWEEN '1995-01-01' AND '1996-12-31'
  AND (s_nationkey, c_nationkey) IN (({nations[0]}, {nations[1]}), ({nations[1]}, {nations[0]}))
GROUP BY 1, 2, 3 ORDER BY 1, 2, 3;

-- 9
SELECT n_name, extract(year FROM o_orderdate),
  sum(l_extendedprice * (1 - l_discount) - ps_supplycost * l_quantity)
FROM part JOIN lineitem ON l_partkey = p_partkey JOIN orders ON o_orderkey = l_orderkey
  JOIN partsupp ON ps_partkey = l_partkey AND ps_suppkey = l_suppkey
  JOIN supplier ON s_suppkey = l_suppkey JOIN nation ON n_nationkey = s_nationkey
WHERE p_name LIKE '%{colour}%' GROUP BY 1, 2 ORDER BY 1, 2 DESC;

-- 10
SELECT c_custkey, c_name, c_acctbal, c_address, c_phone, c_comment, n_name,
  sum(l_extendedprice * (1 - l_discount)) revenue
FROM customer JOIN nation ON n_nationkey = c_nationkey JOIN orders ON o_custkey = c_custkey
  JOIN lineitem ON l_orderkey = o_orderkey
WHERE o_orderdate >= '{early_month}' AND o_orderdate < date '{early_month}' + interval '3 months'
  AND l_returnflag = 'R'
GROUP BY c_custkey, n_name ORDER BY revenue DESC LIMIT 20;

-- 12
SELECT l_shipmode, count(*) FILTER (WHERE o_orderpriority IN ('1-URGENT', '2-HIGH')),
  count(*) FILTER (WHERE o_orderpriority NOT IN ('1-URGENT', '2-HIGH'))
FROM lineitem JOIN orders ON o_orderkey = l_orderkey
WHERE l_shipmode IN ('{modes[0]}', '{modes[1]}') AND l_shipdate < l_commitdate
  AND l_commitdate < l_receiptdate AND l_receiptdate BETWEEN '{year}-01-01' AND '{year}-12-31'
GROUP BY 1 ORDER BY 1;

-- 13
SELECT placed, count(*) FROM (
  SELECT count(o_orderkey) placed FROM customer
  LEFT JOIN orders ON o_custkey = c_custkey AND o_comment NOT LIKE '%{adjective}%{noun}%'
  GROUP BY c_custkey
) customers GROUP BY 1 ORDER BY 2 DESC, 1 DESC;

-- 14
SELECT 100 * sum(l_extendedprice * (1 - l_discount)) FILTER (WHERE p_type LIKE 'PROMO%')
  / sum(l_extendedprice * (1 - l_discount))
FROM lineitem JOIN part ON p_partkey = l_partkey
WHERE l_shipdate >= '{month}' AND l_shipdate < date '{month}' + interval '1 month';

-- 18
SELECT c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, quantity
FROM (
  SELECT l_orderkey, sum(l_quantity) quantity FROM lineitem
  GROUP BY 1 HAVING sum(l_quantity) > {large_quantity}
) large JOIN orders ON o_orderkey = l_orderkey JOIN customer ON c_custkey = o_custkey
ORDER BY o_totalprice DESC, o_orderdate LIMIT 100;

-- 21
SELECT s_name, count(*) waits
FROM supplier JOIN lineitem late ON l_suppkey = s_suppkey JOIN orders ON o_orderkey = l_orderkey
WHERE s_nationkey = {nations[0]} AND o_orderstatus = 'F' AND l_receiptdate > l_commitdate
  AND EXISTS (SELECT FROM lineitem WHERE l_orderkey = late.l_orderkey AND l_suppkey <> late.l_suppkey)
  AND NOT EXISTS (
    SELECT FROM lineitem WHERE l_orderkey = late.l_orderkey AND l_suppkey <> late.l_suppkey
      AND l_receiptdate > l_commitdate)
GROUP BY 1 ORDER BY waits DESC, s_name LIMIT 100;

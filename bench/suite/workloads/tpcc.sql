-- Tables, rows and transactions derived from TPC-C. The psql variables give the sizes.
CREATE SCHEMA tpcc AUTHORIZATION app;
SET ROLE app;
SET search_path = tpcc;
SELECT setseed(0);

CREATE FUNCTION letters(size int) RETURNS text LANGUAGE sql
RETURN left(repeat(md5(random()::text), 1 + size / 32), size);

CREATE FUNCTION last_name(n int) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE parts text[] := '{BAR,OUGHT,ABLE,PRI,PRES,ESE,ANTI,CALLY,ATION,EING}';
BEGIN
  RETURN parts[1 + n / 100] || parts[1 + n / 10 % 10] || parts[1 + n % 10];
END $$;

CREATE TABLE warehouse AS SELECT
  w_id, letters(10) w_name, letters(70) w_address, random(0, 0.2000) w_tax, 300000.00 w_ytd
FROM generate_series(1, :warehouses) w_id;

CREATE TABLE district AS SELECT
  w_id, d_id, letters(10) d_name, letters(70) d_address, random(0, 0.2000) d_tax, 30000.00 d_ytd,
  :customers + 1 d_next_o_id
FROM warehouse, generate_series(1, 10) d_id ORDER BY 1, 2;

CREATE TABLE customer AS SELECT
  w_id, d_id, c_id, letters(12) c_first, last_name(c_id % :last_names) c_last,
  letters(86) c_address, now() c_since, CASE WHEN random() < 0.1 THEN 'BC' ELSE 'GC' END c_credit,
  50000.00 c_credit_lim, random(0, 0.5000) c_discount, -10.00 c_balance, 10.00 c_ytd_payment,
  1 c_payment_cnt, 0 c_delivery_cnt, letters(400) c_data
FROM district, generate_series(1, :customers) c_id ORDER BY 1, 2, 3;

CREATE TABLE history AS SELECT
  w_id c_w_id, d_id c_d_id, c_id, w_id, d_id, now() h_date, 10.00 h_amount, letters(18) h_data
FROM customer;

CREATE TABLE orders AS SELECT
  w_id, d_id, c_id o_id, :customers + 1 - c_id c_id, now() o_entry_d,
  CASE WHEN c_id <= :delivered THEN random(1, 10) END o_carrier_id, random(5, 15) o_ol_cnt,
  true o_all_local
FROM customer;

CREATE TABLE new_order AS SELECT w_id, d_id, o_id FROM orders WHERE o_id > :delivered;

CREATE TABLE order_line AS SELECT
  w_id, d_id, o_id, ol_number, random(1, :items) i_id, w_id ol_supply_w_id,
  CASE WHEN o_id <= :delivered THEN o_entry_d END ol_delivery_d, 5 ol_quantity,
  CASE WHEN o_id <= :delivered THEN 0 ELSE random(0.01, 9999.99) END ol_amount,
  letters(24) ol_dist_info
FROM orders, generate_series(1, o_ol_cnt) ol_number;

CREATE TABLE item AS SELECT
  i_id, random(1, 10000) i_im_id, letters(20) i_name, random(1.00, 100.00) i_price,
  letters(30) || CASE WHEN random() < 0.1 THEN 'ORIGINAL' ELSE '' END i_data
FROM generate_series(1, :items) i_id;

-- s_dist is the ten districts' texts, end to end.
CREATE TABLE stock AS SELECT
  w_id, i_id, random(10, 100) s_quantity, letters(240) s_dist, 0 s_ytd, 0 s_order_cnt,
  0 s_remote_cnt, letters(30) || CASE WHEN random() < 0.1 THEN 'ORIGINAL' ELSE '' END s_data
FROM warehouse, item ORDER BY 1, 2;

ALTER TABLE warehouse ADD PRIMARY KEY (w_id);
ALTER TABLE district ADD PRIMARY KEY (w_id, d_id);
ALTER TABLE customer ADD PRIMARY KEY (w_id, d_id, c_id);
ALTER TABLE orders ADD PRIMARY KEY (w_id, d_id, o_id);
ALTER TABLE new_order ADD PRIMARY KEY (w_id, d_id, o_id);
ALTER TABLE order_line ADD PRIMARY KEY (w_id, d_id, o_id, ol_number);
ALTER TABLE item ADD PRIMARY KEY (i_id);
ALTER TABLE stock ADD PRIMARY KEY (w_id, i_id);
CREATE INDEX ON customer (w_id, d_id, c_last, c_first);
CREATE INDEX ON orders (w_id, d_id, c_id, o_id);

-- Of those with a last name, the middle one by first name.
CREATE FUNCTION customer_named(w int, d int, name int) RETURNS int LANGUAGE plpgsql AS $$
DECLARE ids int[] := ARRAY(
  SELECT c_id FROM customer WHERE (w_id, d_id, c_last) = (w, d, last_name(name)) ORDER BY c_first);
BEGIN
  RETURN ids[(cardinality(ids) + 1) / 2];
END $$;

-- An unknown item rolls the order back, and gives no total.
CREATE FUNCTION new_order(
  w int, d int, c int, items int[], suppliers int[], quantities int[], OUT total numeric,
  OUT brands text
) LANGUAGE plpgsql SET search_path = tpcc AS $$
DECLARE
  o int; district_tax numeric; buyer record; article record; shelf record; amount numeric;
BEGIN
  SELECT w_tax, c_discount, c_last, c_credit INTO STRICT buyer
  FROM warehouse JOIN customer USING (w_id) WHERE (w_id, d_id, c_id) = (w, d, c);
  UPDATE district SET d_next_o_id = d_next_o_id + 1 WHERE (w_id, d_id) = (w, d)
  RETURNING d_next_o_id - 1, d_tax INTO o, district_tax;
  INSERT INTO orders VALUES (w, d, o, c, now(), NULL, cardinality(items), w = ALL (suppliers));
  INSERT INTO new_order VALUES (w, d, o);
  total := 0;
  FOR n IN 1..cardinality(items) LOOP
    SELECT i_price, i_name, i_data INTO STRICT article FROM item WHERE i_id = items[n];
    UPDATE stock SET
      s_quantity = s_quantity - quantities[n] + 91 * (s_quantity < quantities[n] + 10)::int,
      s_ytd = s_ytd + quantities[n],
      s_order_cnt = s_order_cnt + 1,
      s_remote_cnt = s_remote_cnt + (w_id <> w)::int
    WHERE (w_id, i_id) = (suppliers[n], items[n])
    RETURNING substr(s_dist, 24 * d - 23, 24) dist_info, s_data INTO shelf;
    amount := quantities[n] * article.i_price;
    INSERT INTO order_line
    VALUES (w, d, o, n, items[n], suppliers[n], NULL, quantities[n], amount, shelf.dist_info);
    total := total + amount;
    brands := concat(brands, CASE
      WHEN article.i_data LIKE '%ORIGINAL%' AND shelf.s_data LIKE '%ORIGINAL%' THEN 'B' ELSE 'G' END);
  END LOOP;
  total := total * (1 - buyer.c_discount) * (1 + buyer.w_tax + district_tax);
EXCEPTION WHEN no_data_found THEN
  total := NULL;
END $$;

-- The customer is given by `c` or else by `name`, here and in order_status.
CREATE FUNCTION payment(w int, d int, c_w int, c_d int, c int, name int, cents int)
RETURNS numeric LANGUAGE plpgsql SET search_path = tpcc AS $$
DECLARE amount numeric := round(cents / 100.0, 2); house text; area text; balance numeric;
BEGIN
  UPDATE warehouse SET w_ytd = w_ytd + amount WHERE w_id = w RETURNING w_name INTO house;
  UPDATE district SET d_ytd = d_ytd + amount WHERE (w_id, d_id) = (w, d) RETURNING d_name INTO area;
  c := coalesce(c, customer_named(c_w, c_d, name));
  UPDATE customer SET
    c_balance = c_balance - amount,
    c_ytd_payment = c_ytd_payment + amount,
    c_payment_cnt = c_payment_cnt + 1,
    c_data = CASE c_credit
      WHEN 'BC' THEN left(concat_ws(' ', c, c_d, c_w, d, w, amount, c_data), 500) ELSE c_data END
  WHERE (w_id, d_id, c_id) = (c_w, c_d, c) RETURNING c_balance INTO STRICT balance;
  INSERT INTO history VALUES (c_w, c_d, c, w, d, now(), amount, house || '    ' || area);
  RETURN balance;
END $$;

CREATE FUNCTION order_status(w int, d int, c int, name int, OUT balance numeric, OUT lines json)
LANGUAGE plpgsql SET search_path = tpcc AS $$
DECLARE o int;
BEGIN
  c := coalesce(c, customer_named(w, d, name));
  SELECT c_balance INTO STRICT balance FROM customer WHERE (w_id, d_id, c_id) = (w, d, c);
  SELECT o_id INTO STRICT o FROM orders WHERE (w_id, d_id, c_id) = (w, d, c)
  ORDER BY o_id DESC LIMIT 1;
  SELECT json_agg((i_id, ol_supply_w_id, ol_quantity, ol_amount, ol_delivery_d)) INTO lines
  FROM order_line WHERE (w_id, d_id, o_id) = (w, d, o);
END $$;

CREATE FUNCTION delivery(w int, carrier int) RETURNS void
LANGUAGE plpgsql SET search_path = tpcc AS $$
DECLARE o int; c int;
BEGIN
  FOR d IN 1..10 LOOP
    SELECT o_id INTO o FROM new_order WHERE (w_id, d_id) = (w, d) ORDER BY o_id LIMIT 1 FOR UPDATE;
    CONTINUE WHEN o IS NULL;
    DELETE FROM new_order WHERE (w_id, d_id, o_id) = (w, d, o);
    UPDATE orders SET o_carrier_id = carrier WHERE (w_id, d_id, o_id) = (w, d, o)
    RETURNING c_id INTO c;
    WITH lines AS (
      UPDATE order_line SET ol_delivery_d = now() WHERE (w_id, d_id, o_id) = (w, d, o)
      RETURNING ol_amount)
    UPDATE customer SET
      c_balance = c_balance + (SELECT sum(ol_amount) FROM lines),
      c_delivery_cnt = c_delivery_cnt + 1
    WHERE (w_id, d_id, c_id) = (w, d, c);
  END LOOP;
END $$;

CREATE FUNCTION stock_level(w int, d int, threshold int) RETURNS bigint
LANGUAGE plpgsql SET search_path = tpcc AS $$
DECLARE
  next_o int := (SELECT d_next_o_id FROM district WHERE (w_id, d_id) = (w, d));
  sold int[] := ARRAY(
    SELECT i_id FROM order_line
    WHERE (w_id, d_id) = (w, d) AND o_id BETWEEN next_o - 20 AND next_o - 1);
BEGIN
  RETURN (SELECT count(*) FROM stock WHERE w_id = w AND i_id = ANY (sold) AND s_quantity < threshold);
END $$;

CREATE SCHEMA s;
CREATE TABLE s.t (
    id INTEGER, i INTEGER, b BIGINT, n DECIMAL(12, 3), f DOUBLE, r FLOAT, ok BOOLEAN, g VARCHAR, s VARCHAR, w VARCHAR,
    d DATE, ts TIMESTAMP, tz TIMESTAMPTZ, iv INTERVAL, j JSON, l INTEGER[], u UUID
);
INSERT INTO s.t VALUES
    (1, 7, 9000000000, 2.5, 2.5, 2.5, TRUE, 'a', 'Hello, World', '12', '2024-01-31', '2024-01-31 23:59:59.999999',
        '2024-03-31 00:30:00+00', '1 month 2 days', '{"a": 1, "b": {"c": [1, "x y", null]}}', [3, 1, 2], NULL),
    (2, -7, -3, -2.5, -0.5, -0.5, FALSE, 'B', '', ' 1.5 ', '2024-02-29', '2024-02-29 00:00:00',
        '2024-03-31 01:30:00+00', '-1 day', '{"a": null, "b": "é"}', [1, NULL], NULL),
    (3, 0, 0, 0, 0, 0, TRUE, 'a', 'Größe ÉTÉ ΟΔΟΣ İ 名前', 'today', '2023-12-31', '2024-03-31 02:30:00',
        '2024-10-27 00:30:00+00', '26:30:15.5', '[1, 2.5, true]', CAST([] AS INTEGER[]), NULL),
    (4, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (5, 2, 15, 1.005, 1.005, 0.1, FALSE, 'B', ' a_b%c\d' || chr(10) || 'x''y ', 'on', '2021-01-03',
        '2024-10-27 02:30:00', '2024-10-27 01:30:00+00', '1 year -3 days', '{"a": "7", "k 1": true}', [5], NULL),
    (6, 100, 1, 123456.785, 1e15, 1234567, NULL, 'é', 'abc123 x45', '2024-02-30', '1969-12-31',
        '1969-12-31 23:59:58.5', '2023-12-31 23:30:00+00', '0 seconds', '"text"', [2, 2],
        'ffffffff-0000-0000-0000-000000000001'),
    (7, 3, 2, 0.125, 0.00001, 16, TRUE, 'a', 'ab', '2024-03-05', '2024-12-30', '2024-07-04 12:00:01',
        '2024-07-04 12:00:01.25+00', '14 months', '{"a": 2.5}', [-1, 0], '00000000-0000-0000-0000-00000000000a');
CREATE TABLE s."Other One" (id INTEGER, "Mixed Case" VARCHAR, "ÉTÉ" INTEGER, "say ""hi"" $1 {0} %s" INTEGER);
INSERT INTO s."Other One" VALUES (1, 'x', 1, 1), (2, 'Y', NULL, 2), (9, NULL, 3, 3), (NULL, 'z', 3, 4)

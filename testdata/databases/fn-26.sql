-- A database laid out as Fn 0.3.753 lays it out, with rows that its API can leave behind.
CREATE TABLE schema_migrations (version bigint PRIMARY KEY, dirty boolean);
INSERT INTO schema_migrations VALUES (26, 0);

CREATE TABLE apps (
    id text PRIMARY KEY, name text UNIQUE, config text, annotations text, syslog_url text,
    created_at text, updated_at text, shape text
);
INSERT INTO apps VALUES
    ('01HZ00000000000000000000A1', 'shop', CAST('{"GREETING":"héllo"}' || char(10) AS blob),
     '{"team":{"size":3,"name":"web"}}' || char(10), NULL,
     '2024-05-28T09:00:00.120+02:00', '2024-06-01T00:00:00.000Z', ''),
    ('01HZ00000000000000000000A2', 'logs', '', '', 'tcp://127.0.0.1:5514',
     '2024-05-28T08:00:00.000Z', '2024-05-28T08:00:00.000Z', 'GENERIC_X86');

CREATE TABLE fns (
    id text PRIMARY KEY, name text, app_id text, image text, memory int, timeout int,
    idle_timeout int, config text, annotations text, created_at text, updated_at text,
    shape text, UNIQUE (app_id, name)
);
INSERT INTO fns VALUES
    ('01HZ00000000000000000000F1', 'checkout', '01HZ00000000000000000000A1', 'checkout:0.0.7',
     256, 60, 120, '{"CURRENCY":"EUR"}' || char(10),
     '{"fnproject.io/fn/invokeEndpoint":"http://old/invoke/1","owner":"payments"}' || char(10),
     '2024-05-28T08:01:00.000Z', '2024-05-29T08:01:00.000Z', ''),
    ('01HZ00000000000000000000F2', 'tail', '01HZ00000000000000000000A2', 'tail:0.0.1',
     128, 30, 30, '', '', '2024-05-28T08:02:00.000Z', '2024-05-28T08:02:00.000Z', 'GENERIC_X86');

CREATE TABLE triggers (
    id text PRIMARY KEY, name text, app_id text, fn_id text, created_at text, updated_at text,
    type text, source text, annotations text, UNIQUE (app_id, fn_id, name)
);
INSERT INTO triggers VALUES
    ('01HZ00000000000000000000T1', 'pay', '01HZ00000000000000000000A1',
     '01HZ00000000000000000000F1', '2024-05-28T08:03:00.000Z', '2024-05-28T08:03:00.000Z',
     'http', '/cart/pay', '{"fnproject.io/trigger/httpEndpoint":"http://old/t"}' || char(10)),
    ('01HZ00000000000000000000T2', 'same-source', '01HZ00000000000000000000A1',
     '01HZ00000000000000000000F1', '2024-05-28T08:04:00.000Z', '2024-05-28T08:04:00.000Z',
     'http', '/cart/pay', ''),
    ('01HZ00000000000000000000T3', 'dangling', '01HZ00000000000000000000A1',
     '01HZ00000000000000000000F9', '2024-05-28T08:05:00.000Z', '2024-05-28T08:05:00.000Z',
     'http', '/gone', ''),
    ('01HZ00000000000000000000T4', 'across', '01HZ00000000000000000000A1',
     '01HZ00000000000000000000F2', '2024-05-28T08:06:00.000Z', '2024-05-28T08:06:00.000Z',
     'http', '/tail', '');

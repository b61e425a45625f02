-- A database of an early Fn: other columns in another order, nulls, tables that were dropped
-- later, and rows that cannot be taken.
CREATE TABLE schema_migrations (version bigint PRIMARY KEY, dirty boolean);
INSERT INTO schema_migrations VALUES (19, 0);

CREATE TABLE apps (
    name text UNIQUE, config text, created_at text, updated_at text, annotations text,
    id text PRIMARY KEY, syslog_url text
);
INSERT INTO apps VALUES
    ('old', NULL, NULL, '0001-01-01T00:00:00.000Z', 'null', '01ARZ3NDEKTSV4RRFFQ69G5FA1', ''),
    ('garbled', '{"A":', NULL, NULL, '', '01ARZ3NDEKTSV4RRFFQ69G5FA2', NULL),
    ('nameless', '', NULL, NULL, '', 'not-an-id', NULL);

CREATE TABLE fns (
    id text PRIMARY KEY, name text, app_id text, image text, format text, memory int, timeout int,
    idle_timeout int, config text, annotations text, created_at text, updated_at text
);
INSERT INTO fns VALUES
    ('01ARZ3NDEKTSV4RRFFQ69G5FF1', 'hello', '01ARZ3NDEKTSV4RRFFQ69G5FA1', 'hello:1',
     'http-stream', 128, 300, 30, NULL, NULL, NULL, NULL),
    ('01ARZ3NDEKTSV4RRFFQ69G5FF2', 'orphan', '01ARZ3NDEKTSV4RRFFQ69G5FA2', 'hello:1',
     'http-stream', 128, 30, 30, '', '', NULL, NULL);

CREATE TABLE routes (app_id text, path text, image text);
INSERT INTO routes VALUES ('01ARZ3NDEKTSV4RRFFQ69G5FA1', '/v1', 'hello:1');
CREATE TABLE calls (id text PRIMARY KEY, status text);
INSERT INTO calls VALUES ('01ARZ3NDEKTSV4RRFFQ69G5FC1', 'success');
CREATE TABLE logs (id text PRIMARY KEY, log text);

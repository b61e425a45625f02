-- Times are milliseconds since 1970 by a node's clock, unless they are `timestamptz`, which is the
-- database's. Documents are JSON, kept as text since `jsonb` refuses U+0000.

-- One row.
CREATE TABLE installation (
    format      integer NOT NULL,
    definitions bytea NOT NULL, -- the stamp of the last change to a definition
    stamp       bytea NOT NULL, -- the same for a definition, a token or a file
    issuer_key  bytea NOT NULL,
    proof       text,           -- text that only the secrets' key opens; null while there is no key
    is_moving   boolean NOT NULL DEFAULT false -- a SQLite installation is not all here yet
);

CREATE TABLE nodes (
    id            bytea PRIMARY KEY,
    name          text NOT NULL,
    address       text NOT NULL,
    is_tls        boolean NOT NULL,
    copied_number bigint NOT NULL DEFAULT 0, -- a cursor in the node's own journal
    copied_millis bigint NOT NULL DEFAULT 0,
    seen_at       timestamptz NOT NULL DEFAULT now()
);

-- One server process. What it holds is its own for as long as its row is here.
CREATE TABLE runs (
    id         bytea PRIMARY KEY,
    node       bytea NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE leases (
    name   text PRIMARY KEY,
    holder bytea NOT NULL,
    run    bytea REFERENCES runs ON DELETE SET NULL, -- null while it is free
    mark   bigint NOT NULL,                          -- a timer's last tick, or 0
    note   text                                      -- where a watch has got to
);

CREATE TABLE definitions (
    key        text PRIMARY KEY, -- KIND/ID, or environment/NAME
    id         bytea NOT NULL UNIQUE,
    parent     text REFERENCES definitions ON DELETE CASCADE,
    stamp      bytea NOT NULL,
    document   text NOT NULL,
    secrets    text,
    attachment text,             -- a function's revisions, or an app's invoke key
    blobs      text[] NOT NULL   -- the names of those that it needs
);
CREATE INDEX definitions_by_parent ON definitions (parent);

CREATE TABLE tokens (
    id       bytea PRIMARY KEY,
    sha256   bytea NOT NULL,
    document text NOT NULL
);

CREATE TABLE audit (
    id       bytea PRIMARY KEY,
    actor    bytea NOT NULL,
    app      bytea,
    document text NOT NULL
);
CREATE INDEX audit_by_actor ON audit (actor, id);
CREATE INDEX audit_by_app ON audit (app, id);

-- Certificates, and the proofs that their authority asks for.
CREATE TABLE files (
    key     text PRIMARY KEY,
    secrets text NOT NULL
);

-- Packages' archives and images.
CREATE TABLE blobs (
    id        bytea PRIMARY KEY,
    name      text UNIQUE, -- null until all of it is here
    chunks    integer NOT NULL DEFAULT 0,
    wanted_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE blob_chunks (
    blob   bytea REFERENCES blobs ON DELETE CASCADE,
    number integer,
    bytes  bytea NOT NULL,
    PRIMARY KEY (blob, number)
);
ALTER TABLE blob_chunks ALTER bytes SET STORAGE EXTERNAL;

-- What each name has stood for at a deploy.
CREATE TABLE images (
    name      text,
    id        text,
    source    text, -- a name with a digest that pulls it; null if it is a blob
    wanted_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (name, id)
);

-- The columns repeat what queries need of the document.
CREATE TABLE async_calls (
    id              bytea PRIMARY KEY,
    app_id          bytea NOT NULL,
    fn_id           bytea NOT NULL,
    idempotency_key bytea,
    pinned_revision bigint,
    tick_of         bytea,
    state           smallint NOT NULL, -- 0 queued, 1 running, 2 succeeded, 3 dead
    at              bigint NOT NULL,   -- when it is due, or when it ended
    interruptions   bigint NOT NULL,
    bytes           bigint NOT NULL,
    run             bytea,             -- the last to claim it
    document        text NOT NULL
);
CREATE INDEX async_by_function ON async_calls (fn_id, state, at, id);
CREATE INDEX async_by_state ON async_calls (state, at) WHERE state > 0;
CREATE UNIQUE INDEX async_by_key ON async_calls (fn_id, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX async_pins ON async_calls (fn_id, pinned_revision)
    WHERE pinned_revision IS NOT NULL AND state != 2;
CREATE INDEX async_ticks ON async_calls (tick_of) WHERE tick_of IS NOT NULL AND state < 2;

-- A call's request, until the reply of its success takes its place.
CREATE TABLE async_payloads (
    id      bytea PRIMARY KEY REFERENCES async_calls ON DELETE CASCADE,
    headers bytea NOT NULL, -- name:value lines
    body    bytea NOT NULL
);

-- Kept by the trigger below, so that a bound is checked without counting. Each function has one
-- row, so that its transactions cannot deadlock on it. The arrays are by state, and queued calls
-- count as running.
CREATE TABLE async_totals (
    fn_id bytea PRIMARY KEY,
    calls bigint[] NOT NULL DEFAULT '{0,0,0}',
    bytes bigint[] NOT NULL DEFAULT '{0,0,0}'
);

CREATE FUNCTION count_async_call() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    was integer := greatest(old.state, 1);
    has integer := greatest(new.state, 1);
BEGIN
    IF tg_op = 'INSERT' THEN
        INSERT INTO async_totals VALUES (new.fn_id) ON CONFLICT DO NOTHING;
    ELSIF tg_op = 'UPDATE' AND was = has THEN
        RETURN NULL;
    ELSE
        UPDATE async_totals SET calls[was] = calls[was] - 1, bytes[was] = bytes[was] - old.bytes
        WHERE fn_id = old.fn_id;
    END IF;
    UPDATE async_totals SET calls[has] = calls[has] + 1, bytes[has] = bytes[has] + new.bytes
    WHERE fn_id = new.fn_id;
    RETURN NULL;
END
$$;

-- Deferred, so that the row is locked only during the commit, and a node that stalls holds up no other.
CREATE CONSTRAINT TRIGGER async_counted AFTER INSERT OR UPDATE OR DELETE ON async_calls
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION count_async_call();

-- One row. Whoever adds records locks it, so they become visible in the order of their numbers.
CREATE TABLE call_count (number bigint NOT NULL, log_bytes bigint NOT NULL);
INSERT INTO call_count VALUES (0, 0);

CREATE TABLE calls (
    id          bytea PRIMARY KEY,
    app_id      bytea NOT NULL,
    fn_id       bytea NOT NULL,
    node        bytea NOT NULL,
    number      bigint,           -- counts calls as they are copied here; null while running
    ended_at    bigint NOT NULL,
    status      text NOT NULL,
    http_status integer,
    is_notable  boolean NOT NULL, -- it did not succeed, or answered 400 or more
    has_log     boolean NOT NULL,
    document    text NOT NULL
);
CREATE INDEX calls_by_number ON calls (number);
CREATE INDEX calls_by_function ON calls (fn_id, id);
CREATE INDEX calls_by_app ON calls (app_id);
CREATE INDEX calls_notable ON calls (id) WHERE is_notable;

CREATE TABLE call_logs (
    id       bytea PRIMARY KEY REFERENCES calls ON DELETE CASCADE,
    position bigint NOT NULL, -- the bytes of all logs so far, this one included
    text     bytea NOT NULL
);
CREATE INDEX logs_by_position ON call_logs (position);

-- Counts of the calls that ended in each period. Those of all apps together have ids of all zeros.
CREATE TABLE call_history (
    period bigint,
    start  bigint,
    app_id bytea,
    fn_id  bytea,
    tally  text NOT NULL,
    PRIMARY KEY (period, app_id, fn_id, start)
);

-- Deleted apps whose records are hidden, and not yet all removed.
CREATE TABLE forgotten_apps (id bytea PRIMARY KEY);

-- What functions wrote outside calls. Whoever adds to a function's output locks its row here.
CREATE TABLE output_totals (
    fn_id bytea PRIMARY KEY REFERENCES definitions (id) ON DELETE CASCADE,
    bytes bigint NOT NULL -- of all that it has ever written
);

CREATE TABLE output (
    fn_id    bytea REFERENCES output_totals ON DELETE CASCADE,
    position bigint, -- the function's bytes so far, this piece included
    size     bigint NOT NULL,
    time     bigint NOT NULL,
    revision bigint NOT NULL,
    text     bytea NOT NULL,
    PRIMARY KEY (fn_id, position)
);

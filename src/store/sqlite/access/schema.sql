CREATE TABLE tokens (
    id       TEXT PRIMARY KEY,
    name     TEXT NOT NULL UNIQUE,
    sha256   BLOB NOT NULL, -- of its secret
    document TEXT NOT NULL
) STRICT;

CREATE TABLE audit (
    id       BLOB PRIMARY KEY,
    actor    TEXT NOT NULL,
    app      TEXT,
    document TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX audit_by_actor ON audit (actor, id);
CREATE INDEX audit_by_app ON audit (app, id);

-- One row, once secrets have been encrypted.
CREATE TABLE secrets_key (
    proof       TEXT,            -- text that only the key opens; null while there is no key
    needs_scrub INTEGER NOT NULL -- free pages or the WAL may hold secrets as they were before
) STRICT;

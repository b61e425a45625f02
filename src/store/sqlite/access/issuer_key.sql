-- One row. SQLite's generator is ChaCha20, seeded by the system.
CREATE TABLE issuer_key (ids BLOB NOT NULL, secrets BLOB NOT NULL) STRICT;
INSERT INTO issuer_key VALUES (randomblob(32), randomblob(32));

-- The gateway's state, as a new database gets it. Its version is SQLite's user_version; gateway/store/schema.py
-- holds the steps that bring an older one here. Times are seconds since 1970. A column named "sealed" holds
-- AES-GCM ciphertext under the master key.

CREATE TABLE meta (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- Goes up with every change that a running gateway must notice.
CREATE TABLE changes (
    counter BIGINT NOT NULL
);
INSERT INTO changes (counter) VALUES (0);

-- Each accepted config, with ${VAR} references unexpanded.
CREATE TABLE config_revisions (
    number BIGINT PRIMARY KEY,
    at     DOUBLE PRECISION NOT NULL,
    author TEXT NOT NULL,
    sealed TEXT NOT NULL
);

-- A key is known by its SHA-256. Rows whose source is 'file' mirror the config last served.
CREATE TABLE access_keys (
    name       TEXT PRIMARY KEY,
    digest     TEXT NOT NULL UNIQUE,
    group_name TEXT NOT NULL,
    source     TEXT NOT NULL CHECK (source IN ('file', 'console')),
    enabled    INTEGER NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION
);

-- Kept apart from the keys, so that no edit or rename brings a revoked secret back.
CREATE TABLE revoked_keys (
    digest     TEXT PRIMARY KEY,
    name       TEXT NOT NULL,
    revoked_at DOUBLE PRECISION NOT NULL
);

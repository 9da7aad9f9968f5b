-- From version 2 to 3. schema.sql explains the tables.

CREATE TABLE events (
    id     INTEGER PRIMARY KEY,
    at     DOUBLE PRECISION NOT NULL,
    name   TEXT NOT NULL,
    fields TEXT NOT NULL
);

-- An erased session keeps its row, with an empty agent, so that its sequence goes on.
CREATE TABLE sessions (
    key            INTEGER PRIMARY KEY,
    id             TEXT NOT NULL UNIQUE,
    revision       INTEGER NOT NULL,
    agent          TEXT NOT NULL,
    status         TEXT NOT NULL,
    pause_reason   TEXT,
    last_sequence  INTEGER NOT NULL,
    erased_through INTEGER NOT NULL,
    updated_at     INTEGER NOT NULL,
    wake_at        INTEGER,
    cost_usd       REAL,
    budget_usd     REAL,
    place          TEXT,
    labels         TEXT NOT NULL,
    state          TEXT NOT NULL
) STRICT;
CREATE INDEX sessions_due ON sessions (wake_at) WHERE wake_at IS NOT NULL;

-- Apart from the session's row, which every commit writes.
CREATE TABLE overrides (
    session   INTEGER PRIMARY KEY,
    overrides TEXT NOT NULL
) STRICT;

-- The rowid follows commit order, so a commit only appends to this table.
CREATE TABLE events (
    session         INTEGER NOT NULL,
    sequence        INTEGER NOT NULL,
    id              BLOB NOT NULL,
    occurred_at     INTEGER NOT NULL,
    turn_id         TEXT,
    turn_generation INTEGER,
    kind            TEXT NOT NULL,
    -- For a message in which a secret is masked, the text that the model gets.
    unmasked        TEXT,
    UNIQUE (session, sequence)
) STRICT;

CREATE TABLE messages (
    session  INTEGER NOT NULL,
    id       TEXT NOT NULL,
    accepted INTEGER NOT NULL,
    state    TEXT NOT NULL,
    rank     INTEGER,
    turn_id  TEXT,
    settled  INTEGER,
    PRIMARY KEY (session, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX messages_queued ON messages (session, rank) WHERE rank IS NOT NULL;

CREATE TABLE requests (
    id      TEXT NOT NULL UNIQUE,
    session INTEGER NOT NULL,
    outcome TEXT,
    request TEXT NOT NULL
) STRICT;
CREATE INDEX requests_pending ON requests (outcome) WHERE outcome IS NULL;
CREATE INDEX requests_of_session ON requests (session);

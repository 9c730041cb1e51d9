CREATE TABLE sessions (
    key           INTEGER PRIMARY KEY,
    id            TEXT NOT NULL UNIQUE,
    agent         TEXT NOT NULL,
    status        TEXT NOT NULL,
    revision      INTEGER NOT NULL,
    last_sequence INTEGER NOT NULL,
    wake_at       INTEGER,
    state         TEXT NOT NULL
) STRICT;
CREATE INDEX sessions_due ON sessions (wake_at) WHERE wake_at IS NOT NULL;

-- The rowid follows commit order, so a commit only appends to this table.
CREATE TABLE events (
    session         INTEGER NOT NULL,
    sequence        INTEGER NOT NULL,
    id              BLOB NOT NULL,
    occurred_at     INTEGER NOT NULL,
    turn_id         TEXT,
    turn_generation INTEGER,
    kind            TEXT NOT NULL,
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

CREATE TABLE approvals (
    id      TEXT NOT NULL UNIQUE,
    session INTEGER NOT NULL,
    outcome TEXT,
    request TEXT NOT NULL
) STRICT;
CREATE INDEX approvals_pending ON approvals (outcome) WHERE outcome IS NULL;

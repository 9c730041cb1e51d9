-- An erased session keeps its row, with an empty agent, so that its sequence goes on.
CREATE TABLE sessions (
    key            INTEGER PRIMARY KEY,
    id             TEXT NOT NULL UNIQUE,
    revision       INTEGER NOT NULL,
    agent          TEXT NOT NULL,
    status         TEXT NOT NULL,
    status_reason  TEXT,
    queued         INTEGER NOT NULL,
    last_sequence  INTEGER NOT NULL,
    erased_through INTEGER NOT NULL,
    updated_at     INTEGER NOT NULL,
    wake_at        INTEGER,
    cost_usd       REAL,
    budget_usd     REAL,
    place          TEXT,
    holdings       TEXT NOT NULL,
    labels         TEXT NOT NULL,
    state          TEXT NOT NULL,
    goal           TEXT,
    descendants_cost_usd REAL,
    unfinished_children  INTEGER NOT NULL,
    ancestors      TEXT,
    -- The last and the first of `ancestors`, to find a family by.
    parent         TEXT,
    root           TEXT
) STRICT;
CREATE INDEX sessions_by_parent ON sessions (parent, id) WHERE parent IS NOT NULL;
CREATE INDEX sessions_by_root ON sessions (root, id) WHERE root IS NOT NULL;
CREATE INDEX sessions_due ON sessions (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX sessions_listed ON sessions (status, id) WHERE agent != '';

-- The sessions' `labels` again, to find them by.
CREATE TABLE labels (
    name    TEXT NOT NULL,
    value   TEXT NOT NULL,
    session TEXT NOT NULL,
    PRIMARY KEY (name, value, session)
) STRICT, WITHOUT ROWID;

-- Apart from the session's row, which every commit writes.
CREATE TABLE overrides (
    session   INTEGER PRIMARY KEY,
    overrides TEXT NOT NULL
) STRICT;

-- `position` follows commit order, so a commit only appends to this table. A row of session 0 is no event: an
-- erasure leaves it at the end, so that no position is used twice.
CREATE TABLE events (
    position        INTEGER PRIMARY KEY,
    session         INTEGER NOT NULL,
    sequence        INTEGER NOT NULL,
    id              BLOB NOT NULL,
    occurred_at     INTEGER NOT NULL,
    turn_id         TEXT,
    turn_generation INTEGER,
    kind            TEXT NOT NULL,
    -- For a message in which a secret is masked, the text that the model gets.
    unmasked        TEXT,
    -- For the start and the end of a turn, and for a rewind, what the session held just before.
    snapshot        TEXT,
    UNIQUE (session, sequence)
) STRICT;

CREATE TABLE messages (
    session  INTEGER NOT NULL,
    accepted INTEGER NOT NULL,
    id       TEXT NOT NULL,
    state    TEXT NOT NULL,
    rank     INTEGER,
    turn_id  TEXT,
    settled  INTEGER,
    PRIMARY KEY (session, accepted),
    UNIQUE (session, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX messages_queued ON messages (session, accepted) WHERE state = 'queued';

CREATE TABLE requests (
    position    INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    session     INTEGER NOT NULL,
    is_question INTEGER NOT NULL,
    outcome     TEXT,
    request     TEXT NOT NULL
) STRICT;
CREATE INDEX requests_pending ON requests (is_question) WHERE outcome IS NULL;
CREATE INDEX requests_of_session ON requests (session);

-- Leads a result to the session of its call.
CREATE TABLE calls (
    session INTEGER NOT NULL,
    id      TEXT NOT NULL,
    PRIMARY KEY (session, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX calls_by_id ON calls (id);

-- What sessions have told each other, until it has taken effect. The recipient may have no row yet.
CREATE TABLE inbox (
    position  INTEGER PRIMARY KEY AUTOINCREMENT,
    recipient TEXT NOT NULL,
    dispatch  TEXT NOT NULL
) STRICT;
CREATE INDEX inbox_by_recipient ON inbox (recipient);

-- The ledger, by days since the epoch. It outlives an erasure. Tokens are REAL so that no sum can overflow.
CREATE TABLE spend (
    day                 INTEGER NOT NULL,
    session             INTEGER NOT NULL,
    agent               TEXT NOT NULL,
    input_tokens        REAL NOT NULL,
    cached_input_tokens REAL NOT NULL,
    output_tokens       REAL NOT NULL,
    cost_usd            REAL,
    PRIMARY KEY (day, session, agent)
) STRICT, WITHOUT ROWID;

-- Files, directories and transcripts, by content. `refs` counts holds, links and releases that are yet to be swept.
CREATE TABLE objects (
    hash BLOB PRIMARY KEY,
    refs INTEGER NOT NULL,
    body INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Apart, so that a change of `refs` reads no content. `links` is hashes, one after another.
CREATE TABLE bodies (
    id    INTEGER PRIMARY KEY,
    links BLOB NOT NULL,
    bytes BLOB NOT NULL
) STRICT;

CREATE TABLE holds (
    session INTEGER NOT NULL,
    hash    BLOB NOT NULL,
    PRIMARY KEY (session, hash)
) STRICT, WITHOUT ROWID;

-- References that are no longer needed. They are taken back a batch at a time.
CREATE TABLE released (
    position INTEGER PRIMARY KEY,
    hash     BLOB NOT NULL
) STRICT;

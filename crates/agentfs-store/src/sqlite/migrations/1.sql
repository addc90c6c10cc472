-- Format 1.
CREATE TABLE files (
  id        INTEGER PRIMARY KEY,
  namespace TEXT NOT NULL,
  path      TEXT NOT NULL,
  size      INTEGER NOT NULL,
  version   TEXT NOT NULL,
  created   INTEGER NOT NULL,
  modified  INTEGER NOT NULL,
  scheme    INTEGER,
  signature BLOB,
  UNIQUE (namespace, path)
) STRICT;

CREATE TABLE contents (
  id    INTEGER PRIMARY KEY REFERENCES files ON DELETE CASCADE,
  bytes BLOB NOT NULL
) STRICT;

-- "agfs"
PRAGMA application_id = 1634166387;
PRAGMA user_version = 1;

-- Format 3: an index for large namespaces. `src/index/mod.rs` explains it.
--
-- The triggers note what any process writes, so one that opened an earlier format stays correct.

CREATE TABLE segments (
  id        INTEGER PRIMARY KEY AUTOINCREMENT,
  namespace TEXT NOT NULL,
  low       TEXT NOT NULL,
  high      TEXT NOT NULL,
  blocks    INTEGER,
  files     INTEGER NOT NULL DEFAULT 0,
  claimed   INTEGER NOT NULL DEFAULT 0,
  UNIQUE (namespace, high)
) STRICT;

CREATE TABLE segment_parts (
  key   INTEGER PRIMARY KEY,
  bytes BLOB NOT NULL
) STRICT;

CREATE TABLE changes (
  namespace TEXT NOT NULL,
  path      TEXT NOT NULL,
  times     INTEGER NOT NULL,
  PRIMARY KEY (namespace, path)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER note_insert AFTER INSERT ON files
WHEN EXISTS (SELECT 1 FROM segments WHERE namespace = NEW.namespace) BEGIN
  INSERT INTO changes VALUES (NEW.namespace, NEW.path, 1) ON CONFLICT DO UPDATE SET times = times + 1;
END;

CREATE TRIGGER note_update AFTER UPDATE ON files
WHEN EXISTS (SELECT 1 FROM segments WHERE namespace = NEW.namespace) BEGIN
  INSERT INTO changes VALUES (NEW.namespace, NEW.path, 1) ON CONFLICT DO UPDATE SET times = times + 1;
END;

CREATE TRIGGER drop_parts AFTER DELETE ON segments BEGIN
  DELETE FROM segment_parts WHERE key >= OLD.id * 65536 AND key < (OLD.id + 1) * 65536;
END;

PRAGMA user_version = 3;

-- Format 2: an append adds a row, and leaves the rest of the file where it is.
--
-- `contents` becomes a view, which reads and writes as the table did. So the statements on whole
-- files are the same in both formats, and a process that opened format 1 stays correct.

ALTER TABLE contents RENAME TO bodies;

-- A file is its body, and then these in the order of `block`.
CREATE TABLE appends (
  id    INTEGER NOT NULL REFERENCES files ON DELETE CASCADE,
  block INTEGER NOT NULL,
  bytes BLOB NOT NULL,
  PRIMARY KEY (id, block)
) STRICT, WITHOUT ROWID;

-- SQLite joins blobs as text, which in a UTF-8 database changes no byte.
CREATE VIEW contents (id, bytes) AS
SELECT id, CASE WHEN EXISTS (SELECT 1 FROM appends WHERE appends.id = bodies.id)
  THEN CAST(bytes || (
    SELECT group_concat(bytes, '')
    FROM (SELECT bytes FROM appends WHERE appends.id = bodies.id ORDER BY block)
  ) AS BLOB)
  ELSE bytes
END
FROM bodies;

CREATE TRIGGER replace_contents INSTEAD OF INSERT ON contents BEGIN
  DELETE FROM appends WHERE id = NEW.id;
  REPLACE INTO bodies VALUES (NEW.id, NEW.bytes);
END;

PRAGMA user_version = 2;

-- Stores a batch in two statements, since each statement is a trip to the connection's thread.
--
-- ?2 is a JSON array with, for each file: its path, version and time, and the start and length in
-- ?3 of its content and of its signature. The last two are null if it has none.
INSERT INTO files (namespace, path, size, version, created, modified, scheme, signature)
SELECT ?1, value ->> 0, value ->> 4, value ->> 1, value ->> 2, value ->> 2,
       iif(value ->> 5 IS NULL, NULL, ?4), substr(?3, value ->> 5, value ->> 6)
FROM json_each(?2) WHERE TRUE
ON CONFLICT DO UPDATE SET
  size = excluded.size, version = excluded.version, modified = excluded.modified,
  scheme = excluded.scheme, signature = excluded.signature;

REPLACE INTO contents
SELECT files.id, substr(?3, value ->> 3, value ->> 4)
FROM json_each(?2) CROSS JOIN files ON namespace = ?1 AND files.path = value ->> 0;

-- The file ?2, ?3 bytes from each of its ends, and its signature if that has the scheme ?4.
--
-- SQLite loads a whole blob to take any part of it. So once the file has appended rows, its first
-- bytes are left out, and its last come from those rows if they have enough.
SELECT path, size, version, created, modified,
  CASE WHEN tail IS NULL THEN (SELECT substr(bytes, 1, ?3) FROM bodies WHERE id = f.id) END,
  CASE WHEN length(tail) >= ?3 THEN substr(tail, -?3)
       ELSE (SELECT substr(bytes, -?3) FROM contents WHERE id = f.id) END,
  iif(scheme = ?4, signature, NULL)
FROM (
  SELECT *, (SELECT bytes FROM appends WHERE id = files.id ORDER BY block DESC LIMIT 1) AS tail
  FROM files WHERE namespace = ?1 AND path = ?2 AND size > 0
) AS f

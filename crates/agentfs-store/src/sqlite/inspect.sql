-- What a write to ?2 must know: the file's version, whether the path is a directory, and whether
-- any of its parents, which are the JSON array ?3, is a file.
SELECT
  (SELECT version FROM files WHERE namespace = ?1 AND path = ?2),
  EXISTS (SELECT 1 FROM files WHERE namespace = ?1 AND path >= ?2 || '/' AND path < ?2 || '0'),
  EXISTS (SELECT 1 FROM json_each(?3) AS parent CROSS JOIN files ON namespace = ?1 AND files.path = parent.value)

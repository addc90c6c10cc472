-- The first file in or under each child of the directory ?2. It steps over what a subdirectory
-- holds: "0" is the character after "/".
WITH RECURSIVE step (path) AS (
  SELECT (SELECT min(path) FROM files WHERE namespace = ?1 AND path >= ?3 AND path < ?4)
  UNION ALL
  SELECT (
    SELECT min(path) FROM files
    WHERE namespace = ?1 AND path < ?4 AND path >= CASE instr(substr(step.path, length(?2) + 1), '/')
      WHEN 0 THEN step.path || char(1)
      ELSE substr(step.path, 1, length(?2) + instr(substr(step.path, length(?2) + 1), '/') - 1) || '0'
    END
  )
  FROM step WHERE step.path IS NOT NULL
  LIMIT ?5
)
SELECT f.path, f.size, f.version, f.created, f.modified
FROM step CROSS JOIN files f ON f.namespace = ?1 AND f.path = step.path

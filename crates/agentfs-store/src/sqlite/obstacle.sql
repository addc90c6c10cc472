-- The first thing in the way of a transfer, and its path. ?2 is a JSON array with, for each file,
-- its path, its new path and its new version. ?3 is an array of the directories above the new
-- paths. ?4 is the destination if nothing may be there, and else null.
SELECT 'missing', '' WHERE NOT EXISTS (
  SELECT 1 FROM json_each(?2) CROSS JOIN files ON namespace = ?1 AND files.path = value ->> 0
)
UNION ALL
SELECT 'exists', path FROM files WHERE namespace = ?1 AND path = ?4
UNION ALL
SELECT 'exists', path FROM files WHERE namespace = ?1 AND path >= ?4 || '/' AND path < ?4 || '0'
UNION ALL
SELECT 'parent', value FROM json_each(?3) CROSS JOIN files ON namespace = ?1 AND files.path = value
UNION ALL
SELECT 'directory', value ->> 1 FROM json_each(?2) CROSS JOIN files
ON ?4 IS NULL AND namespace = ?1
  AND files.path >= (value ->> 1) || '/' AND files.path < (value ->> 1) || '0'
LIMIT 1

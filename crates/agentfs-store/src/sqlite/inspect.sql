-- What writes must know of each path: the file's version, whether it is a directory, and whether
-- one of its parents is a file. ?2 is a JSON array, with an array of each path and its parents.
SELECT
  (SELECT version FROM files WHERE namespace = ?1 AND path = item.value ->> 0),
  EXISTS (
    SELECT 1 FROM files
    WHERE namespace = ?1 AND path >= (item.value ->> 0) || '/' AND path < (item.value ->> 0) || '0'
  ),
  EXISTS (
    SELECT 1 FROM json_each(item.value) AS parent
    CROSS JOIN files ON parent.key > 0 AND namespace = ?1 AND files.path = parent.value
  )
FROM json_each(?2) AS item
ORDER BY item.key

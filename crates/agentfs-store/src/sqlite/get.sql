-- The files whose paths are in the JSON array ?2. One of more than ?3 bytes comes without them.
SELECT f.path, f.size, f.version, f.created, f.modified,
       (SELECT c.bytes FROM contents c WHERE c.id = f.id AND f.size <= ?3)
FROM json_each(?2) AS wanted
CROSS JOIN files f ON f.namespace = ?1 AND f.path = wanted.value

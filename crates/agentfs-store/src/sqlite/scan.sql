-- The first ?3 files in the ranges of the JSON array ?2. ?4 is text that a path must contain, or NULL.
--
-- A cross join keeps the order of the ranges, and the index that of each one's paths. ORDER BY would
-- find all the rows before it gave any. With a scheme in ?5, signatures are tested too.
SELECT files.path, size, version, created, modified
FROM json_each(?2) AS range CROSS JOIN files INDEXED BY sqlite_autoindex_files_1
ON namespace = ?1 AND files.path >= range.value ->> 0 AND files.path < range.value ->> 1
WHERE (?4 IS NULL OR instr(files.path, ?4))
  AND (?5 IS NULL OR scheme IS NOT ?5 OR length(signature) > 0 AND ({admitted}))
LIMIT ?3

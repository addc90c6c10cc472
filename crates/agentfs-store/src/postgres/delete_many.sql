-- Deletes the files whose paths are in $2, and counts them. It is not a function, so that it also
-- works where the format could not be migrated.
WITH gone AS (
  DELETE FROM agentfs_files
  WHERE (SELECT true FROM agentfs_lock($1)) AND namespace = $1 AND path = ANY ($2)
  RETURNING id
), contents AS (
  DELETE FROM agentfs_contents WHERE id = ANY (ARRAY(SELECT id FROM gone))
)
SELECT count(*) FROM gone

-- Up to 1,000 namespaces after $1. It leaps from each to the next, and reads none of their files.
WITH RECURSIVE found (namespace) AS (
  (SELECT namespace FROM agentfs_files WHERE namespace > $1 ORDER BY namespace LIMIT 1)
  UNION ALL
  SELECT (SELECT namespace FROM agentfs_files WHERE namespace > found.namespace
          ORDER BY namespace LIMIT 1)
  FROM found WHERE found.namespace IS NOT NULL
)
SELECT namespace FROM found WHERE namespace IS NOT NULL LIMIT 1000

-- Each table that holds something of a file: its full name, the number of its file on the server's
-- disk, and whether this user may rewrite it and it has at most $1 bytes. Earlier formats lack some.
SELECT format('%s.%I', relnamespace::regnamespace, relname), relfilenode::bigint,
       pg_has_role(relowner, 'USAGE') AND pg_total_relation_size(oid) <= $1
FROM unnest(ARRAY[
  'agentfs_files', 'agentfs_contents', 'agentfs_appends',
  'agentfs_segments', 'agentfs_segment_parts', 'agentfs_changes'
]) AS name
JOIN pg_class ON oid = to_regclass(name)
ORDER BY 1

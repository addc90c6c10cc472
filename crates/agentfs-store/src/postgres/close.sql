-- Takes away every right on our tables from PUBLIC, and from the roles that Supabase and PostgREST
-- give to anyone on the web. A schema's default privileges can grant them without anyone asking.
--
-- The functions run with their caller's rights, so this closes them too. It changes nothing where
-- nothing is granted, and so is safe to run at every start.
DO $$
DECLARE
  exposed record;
BEGIN
  FOR exposed IN
    SELECT DISTINCT c.oid::regclass AS name, coalesce(quote_ident(r.rolname), 'PUBLIC') AS grantee
    FROM pg_class c CROSS JOIN aclexplode(c.relacl) a LEFT JOIN pg_roles r ON r.oid = a.grantee
    WHERE c.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'agentfs_format'::regclass)
      AND c.relname IN (
        'agentfs_format', 'agentfs_files', 'agentfs_files_id_seq', 'agentfs_contents', 'agentfs_appends',
        'agentfs_segments', 'agentfs_segments_id_seq', 'agentfs_segment_parts', 'agentfs_changes'
      )
      AND a.grantee <> c.relowner AND (a.grantee = 0 OR r.rolname IN ('anon', 'authenticated'))
  LOOP
    -- Two revokes at once on one table would fail.
    PERFORM pg_advisory_xact_lock(1634166387);
    IF NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = exposed.name), 'USAGE') THEN
      RAISE insufficient_privilege;
    END IF;
    EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', exposed.name, exposed.grantee);
  END LOOP;
END $$;

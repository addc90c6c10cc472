-- Format 2: an append adds a row, and leaves the rest of the file where it is. A move or a copy is
-- one call.
--
-- Every function of format 1 keeps its arguments and its meaning, so a process that connected to
-- format 1 stays correct.

-- A file is its row in agentfs_contents, and then these in the order of `block`.
CREATE TABLE agentfs_appends (
  id    bigint NOT NULL REFERENCES agentfs_contents ON DELETE CASCADE,
  block bigint NOT NULL,
  bytes bytea NOT NULL,
  PRIMARY KEY (id, block)
);

CREATE FUNCTION agentfs_drop_appends() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  DELETE FROM agentfs_appends WHERE id = OLD.id;
  RETURN NULL;
END $$;

CREATE TRIGGER agentfs_drop_appends AFTER UPDATE OF bytes ON agentfs_contents
FOR EACH ROW EXECUTE FUNCTION agentfs_drop_appends();

CREATE OR REPLACE FUNCTION agentfs_get(ns text, paths text[], max_bytes bigint)
RETURNS TABLE (path text, size bigint, version text, created bigint, modified bigint, bytes bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$ BEGIN
  RETURN QUERY
  SELECT f.path, f.size, f.version, f.created, f.modified, (
    SELECT CASE WHEN length(c.bytes) = f.size THEN c.bytes ELSE c.bytes || (
      SELECT string_agg(a.bytes, '' ORDER BY a.block) FROM agentfs_appends a WHERE a.id = f.id
    ) END
    FROM agentfs_contents c WHERE c.id = f.id AND f.size <= max_bytes
  )
  FROM unnest(paths) AS wanted (path),
       LATERAL (SELECT * FROM agentfs_files f WHERE f.namespace = ns AND f.path = wanted.path LIMIT 1) f;
END $$;

-- A file, `most` bytes from each of its ends, and its signature if that has the given scheme.
--
-- The end of a compressed value takes unpacking all of it. So once the file has appended rows, its
-- first bytes are left out, and its last come from those rows if they have enough.
CREATE FUNCTION agentfs_ends(ns text, target text, most integer, wanted_scheme smallint)
RETURNS TABLE (
  path text, size bigint, version text, created bigint, modified bigint,
  first bytea, last bytea, signature bytea
)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
DECLARE
  file record;
BEGIN
  SELECT * INTO file FROM agentfs_files f WHERE f.namespace = ns AND f.path = target;
  IF NOT FOUND THEN
    RETURN;
  END IF;
  SELECT a.bytes INTO last FROM agentfs_appends a WHERE a.id = file.id ORDER BY a.block DESC LIMIT 1;
  IF last IS NULL OR length(last) < most THEN
    SELECT g.bytes INTO last FROM agentfs_get(ns, ARRAY[target], file.size) g;
    first := substr(last, 1, most);
  END IF;
  RETURN QUERY
  SELECT target, file.size, file.version, file.created, file.modified,
         first, substr(last, length(last) - most + 1),
         CASE WHEN file.scheme = wanted_scheme THEN file.signature END;
END $$;

-- Adds bytes to a file that is at the expected version, and says whether it was.
CREATE FUNCTION agentfs_append(
  ns text, target text, expected text, new_version text, new_time bigint, added bytea,
  new_signature bytea, block_bytes bigint
) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
  file record;
BEGIN
  UPDATE agentfs_files
  SET size = size + length(added), version = new_version, modified = new_time, signature = new_signature
  WHERE namespace = ns AND path = target AND version = expected
  RETURNING id, size - length(added) AS old_size INTO file;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  INSERT INTO agentfs_appends AS a VALUES (file.id, file.old_size / block_bytes, added)
  ON CONFLICT (id, block) DO UPDATE SET bytes = a.bytes || excluded.bytes;
  RETURN true;
END $$;

-- Moves the files at `sources` to `targets`, or copies them if it is given the time of the copy.
-- Gives how many, or else what is in the way and where. `parents` are the directories above the
-- targets. Nothing may be at or beneath `vacant`, unless that is NULL.
CREATE FUNCTION agentfs_transfer(
  ns text, sources text[], targets text[], versions text[], parents text[], vacant text,
  copy_time bigint, OUT files bigint, OUT obstacle text, OUT place text
)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
  ids bigint[];
  file record;
  new_id bigint;
BEGIN
  PERFORM agentfs_lock(ns);
  -- From here on, only the files that are still there count, and nobody can change them.
  SELECT count(*), array_agg(t.source), array_agg(t.target), array_agg(t.version), array_agg(f.id)
  INTO files, sources, targets, versions, ids
  FROM unnest(sources, targets, versions) AS t (source, target, version),
       LATERAL (SELECT id FROM agentfs_files WHERE namespace = ns AND path = t.source FOR UPDATE) f;

  SELECT * INTO obstacle, place FROM (
    SELECT 'missing', '' WHERE files = 0
    UNION ALL
    SELECT 'exists', path FROM agentfs_files WHERE namespace = ns AND path = vacant
    UNION ALL
    SELECT 'exists', path FROM agentfs_files
    WHERE namespace = ns AND path >= vacant || '/' AND path < vacant || '0'
    UNION ALL
    SELECT 'parent', parent FROM unnest(parents) AS parent,
      LATERAL (SELECT FROM agentfs_files WHERE namespace = ns AND path = parent LIMIT 1) f
    UNION ALL
    SELECT 'directory', target FROM unnest(targets) AS target, LATERAL (
      SELECT FROM agentfs_files
      WHERE namespace = ns AND path >= target || '/' AND path < target || '0' LIMIT 1
    ) f
    WHERE vacant IS NULL
  ) AS found LIMIT 1;
  IF obstacle IS NOT NULL THEN
    RETURN;
  END IF;

  IF vacant IS NULL THEN
    WITH gone AS (DELETE FROM agentfs_files WHERE namespace = ns AND path = ANY (targets) RETURNING id)
    DELETE FROM agentfs_contents WHERE id = ANY (ARRAY(SELECT id FROM gone));
  END IF;
  FOR file IN SELECT * FROM unnest(sources, targets, versions, ids) AS t (source, target, version, id) LOOP
    IF copy_time IS NULL THEN
      UPDATE agentfs_files SET path = file.target, version = file.version
      WHERE namespace = ns AND path = file.source;
      CONTINUE;
    END IF;
    INSERT INTO agentfs_files (namespace, path, size, version, created, modified, scheme, signature)
    SELECT ns, file.target, size, file.version, copy_time, copy_time, scheme, signature
    FROM agentfs_files WHERE namespace = ns AND path = file.source
    RETURNING id INTO new_id;
    INSERT INTO agentfs_contents SELECT new_id, bytes FROM agentfs_contents WHERE id = file.id;
    INSERT INTO agentfs_appends SELECT new_id, block, bytes FROM agentfs_appends WHERE id = file.id;
  END LOOP;
END $$;

-- Whoever owns or may use the contents does so for their appended rows, whoever is migrating.
DO $$
DECLARE
  contents record;
  grant_ record;
BEGIN
  SELECT relowner, relacl INTO contents FROM pg_class WHERE oid = 'agentfs_contents'::regclass;
  FOR grant_ IN SELECT * FROM aclexplode(contents.relacl) WHERE grantee <> 0 LOOP
    EXECUTE format('GRANT %s ON agentfs_appends TO %s', grant_.privilege_type, grant_.grantee::regrole);
    EXECUTE format('GRANT EXECUTE ON FUNCTION agentfs_ends, agentfs_append, agentfs_transfer TO %s', grant_.grantee::regrole);
  END LOOP;
  EXECUTE format('ALTER TABLE agentfs_appends OWNER TO %s', contents.relowner::regrole);
  EXECUTE format('ALTER FUNCTION agentfs_drop_appends OWNER TO %s', contents.relowner::regrole);
  EXECUTE format('ALTER FUNCTION agentfs_ends OWNER TO %s', contents.relowner::regrole);
  EXECUTE format('ALTER FUNCTION agentfs_append OWNER TO %s', contents.relowner::regrole);
  EXECUTE format('ALTER FUNCTION agentfs_transfer OWNER TO %s', contents.relowner::regrole);
END $$;

UPDATE agentfs_format SET version = 2;

-- Format 3: an index for large namespaces, and searches with alternatives. `src/index/mod.rs`
-- explains the index.
--
-- The trigger notes what any process writes, so one that connected to an earlier format stays correct.

CREATE TABLE agentfs_segments (
  id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  blocks    bigint,
  files     bigint NOT NULL DEFAULT 0,
  claimed   bigint NOT NULL DEFAULT 0,
  namespace text COLLATE "C" NOT NULL,
  low       text COLLATE "C" NOT NULL,
  high      text COLLATE "C" NOT NULL,
  UNIQUE (namespace, high)
);

CREATE TABLE agentfs_segment_parts (
  key   bigint PRIMARY KEY,
  bytes bytea NOT NULL
);

CREATE TABLE agentfs_changes (
  times     bigint NOT NULL,
  namespace text COLLATE "C" NOT NULL,
  path      text COLLATE "C" NOT NULL,
  PRIMARY KEY (namespace, path)
);

CREATE FUNCTION agentfs_note_change() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$ BEGIN
  IF EXISTS (SELECT FROM agentfs_segments WHERE namespace = NEW.namespace) THEN
    INSERT INTO agentfs_changes AS c VALUES (1, NEW.namespace, NEW.path)
    ON CONFLICT (namespace, path) DO UPDATE SET times = c.times + 1;
  END IF;
  RETURN NULL;
END $$;

CREATE TRIGGER agentfs_note_change AFTER INSERT OR UPDATE ON agentfs_files
FOR EACH ROW EXECUTE FUNCTION agentfs_note_change();

-- As agentfs_scan, in several ranges. Each hash has the number of its alternative beside it, and a
-- signature must have all of one. A lateral join keeps the order of the ranges.
CREATE FUNCTION agentfs_search(
  ns text, lows text[], highs text[], most bigint, containing text, probe_scheme smallint,
  hashes integer[], alternatives integer[]
) RETURNS SETOF agentfs_entry
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
  admitted text;
BEGIN
  SELECT string_agg(has_all, ' OR ') INTO admitted FROM (
    SELECT string_agg(format('get_bit(f.signature, %s & (8 * length(f.signature) - 1)) = 1', hash), ' AND ')
    FROM unnest(hashes, alternatives) AS t (hash, alternative) GROUP BY alternative
  ) AS each_one (has_all);
  RETURN QUERY EXECUTE format('
    SELECT found.* FROM unnest($2, $3) AS r (low, high), LATERAL (
      SELECT f.path, f.size, f.version, f.created, f.modified
      FROM agentfs_files f
      WHERE f.namespace = $1 AND f.path >= r.low AND f.path < r.high
        AND ($5 IS NULL OR strpos(f.path, $5) > 0)
        AND CASE
          WHEN $6 IS NULL OR f.scheme IS DISTINCT FROM $6 THEN true
          WHEN length(f.signature) = 0 THEN false
          ELSE %s
        END
      ORDER BY f.path
      LIMIT $4
    ) AS found
    LIMIT $4', coalesce(admitted, 'true'))
  USING ns, lows, highs, most, containing, probe_scheme;
END $$;

-- The first segments that meet a range, each with its first changed paths, a line each.
CREATE FUNCTION agentfs_find_segments(ns text, wanted_low text, wanted_high text, most bigint, most_changes bigint)
RETURNS TABLE (id bigint, low text, high text, blocks bigint, files bigint, changed text)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$ BEGIN
  RETURN QUERY
  SELECT s.id, s.low, s.high, s.blocks, s.files, (
    SELECT string_agg(path, chr(10)) FROM (
      SELECT c.path FROM agentfs_changes c
      WHERE c.namespace = ns AND c.path >= s.low AND c.path < s.high ORDER BY c.path LIMIT most_changes
    ) AS first_changes
  )
  FROM agentfs_segments s
  WHERE s.namespace = ns AND s.high > wanted_low AND s.low < wanted_high
  ORDER BY s.high LIMIT most;
END $$;

CREATE FUNCTION agentfs_get_parts(keys bigint[]) RETURNS SETOF agentfs_segment_parts
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$ BEGIN
  RETURN QUERY SELECT * FROM agentfs_segment_parts WHERE key = ANY (keys);
END $$;

-- Held to change a namespace's segments. No writer of files takes it.
CREATE FUNCTION agentfs_lock_index(ns text) RETURNS void LANGUAGE sql AS $$
  SELECT pg_advisory_xact_lock(1634166388, ('x' || left(md5(ns), 8))::bit(32)::integer)
$$;

-- A change that a writer holds is passed over, here and below, so that the two cannot deadlock.
CREATE FUNCTION agentfs_replace_segment(
  ns text, old_id bigint, new_high text, new_blocks bigint, new_files bigint, parts bytea[],
  settled_paths text[], settled_times bigint[]
) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
  replaced record;
  new_id bigint;
BEGIN
  PERFORM agentfs_lock_index(ns);
  DELETE FROM agentfs_segments WHERE id = old_id AND namespace = ns RETURNING low, high INTO replaced;
  IF NOT FOUND THEN
    RETURN false;
  END IF;
  DELETE FROM agentfs_segment_parts WHERE key >= old_id * 65536 AND key < (old_id + 1) * 65536;
  INSERT INTO agentfs_segments (namespace, low, high, blocks, files)
  VALUES (ns, replaced.low, new_high, new_blocks, new_files) RETURNING id INTO new_id;
  IF new_high <> replaced.high THEN
    INSERT INTO agentfs_segments (namespace, low, high) VALUES (ns, new_high, replaced.high);
  END IF;
  INSERT INTO agentfs_segment_parts
  SELECT new_id * 65536 + number - 1, bytes FROM unnest(parts) WITH ORDINALITY AS t (bytes, number);
  DELETE FROM agentfs_changes WHERE namespace = ns AND path = ANY (ARRAY(
    SELECT held.path FROM unnest(settled_paths, settled_times) AS t (path, times), LATERAL (
      SELECT c.path FROM agentfs_changes c
      WHERE c.namespace = ns AND c.path = t.path AND c.times = t.times FOR UPDATE SKIP LOCKED
    ) AS held
  ));
  RETURN true;
END $$;

CREATE FUNCTION agentfs_drop_index(ns text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
  old_id bigint;
BEGIN
  PERFORM agentfs_lock_index(ns);
  FOR old_id IN DELETE FROM agentfs_segments WHERE namespace = ns RETURNING id LOOP
    DELETE FROM agentfs_segment_parts WHERE key >= old_id * 65536 AND key < (old_id + 1) * 65536;
  END LOOP;
  DELETE FROM agentfs_changes WHERE namespace = ns AND path = ANY (ARRAY(
    SELECT path FROM agentfs_changes WHERE namespace = ns FOR UPDATE SKIP LOCKED
  ));
  RETURN old_id IS NOT NULL;
END $$;

-- Whoever owns or may use the files does so for their index, whoever is migrating. 
DO $$
DECLARE
  files record;
  grant_ record;
  name text;
  tables text[] := '{agentfs_segments, agentfs_segment_parts, agentfs_changes}';
  functions text[] := '{agentfs_note_change, agentfs_search, agentfs_find_segments, agentfs_get_parts,
                        agentfs_lock_index, agentfs_replace_segment, agentfs_drop_index}';
BEGIN
  SELECT relowner, relacl INTO files FROM pg_class WHERE oid = 'agentfs_files'::regclass;
  FOR grant_ IN SELECT * FROM aclexplode(files.relacl) WHERE grantee <> 0 LOOP
    EXECUTE format('GRANT %s ON %s TO %s', grant_.privilege_type, array_to_string(tables, ', '), grant_.grantee::regrole);
    EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', array_to_string(functions, ', '), grant_.grantee::regrole);
  END LOOP;
  FOREACH name IN ARRAY tables LOOP
    EXECUTE format('ALTER TABLE %s OWNER TO %s', name, files.relowner::regrole);
  END LOOP;
  FOREACH name IN ARRAY functions LOOP
    EXECUTE format('ALTER FUNCTION %s OWNER TO %s', name, files.relowner::regrole);
  END LOOP;
END $$;

UPDATE agentfs_format SET version = 3;

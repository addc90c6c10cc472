-- Format 1. Every statement that reads a table is in a function, for the sake of its SET clauses:
-- a plan made while the tables were empty would otherwise scan them for as long as it is cached.

CREATE TABLE agentfs_format (version integer NOT NULL);
INSERT INTO agentfs_format VALUES (1);

CREATE TABLE agentfs_files (
  id        bigint GENERATED ALWAYS AS IDENTITY,
  size      bigint NOT NULL,
  created   bigint NOT NULL,
  modified  bigint NOT NULL,
  scheme    smallint,
  namespace text COLLATE "C" NOT NULL,
  path      text COLLATE "C" NOT NULL,
  version   text NOT NULL,
  signature bytea,
  PRIMARY KEY (namespace, path)
) WITH (toast_tuple_target = 8160);

CREATE TABLE agentfs_contents (
  id    bigint PRIMARY KEY,
  bytes bytea NOT NULL
);

-- LZ4 is several times faster than the default, but older servers and some builds lack it.
DO $$ BEGIN
  EXECUTE 'ALTER TABLE agentfs_contents ALTER bytes SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN NULL;
END $$;

CREATE TYPE agentfs_entry AS (path text, size bigint, version text, created bigint, modified bigint);

-- Held to create a file, so that /a and /a/b cannot both appear, and to change several files.
CREATE FUNCTION agentfs_lock(ns text) RETURNS void LANGUAGE sql AS $$
  SELECT pg_advisory_xact_lock(1634166387, ('x' || left(md5(ns), 8))::bit(32)::integer)
$$;

CREATE FUNCTION agentfs_get(ns text, paths text[], max_bytes bigint)
RETURNS TABLE (path text, size bigint, version text, created bigint, modified bigint, bytes bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$ BEGIN
  RETURN QUERY
  SELECT f.path, f.size, f.version, f.created, f.modified,
         (SELECT c.bytes FROM agentfs_contents c WHERE c.id = f.id AND f.size <= max_bytes)
  FROM unnest(paths) AS wanted (path),
       LATERAL (SELECT * FROM agentfs_files f WHERE f.namespace = ns AND f.path = wanted.path LIMIT 1) f;
END $$;

-- One page of a range of paths. With a scheme, signatures are tested too: `probe` has 16 hashes,
-- or none.
CREATE FUNCTION agentfs_scan(
  ns text, low text, high text, most bigint, containing text, probe_scheme smallint, probe integer[]
) RETURNS SETOF agentfs_entry
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_custom_plan AS $$ BEGIN
  RETURN QUERY
  SELECT f.path, f.size, f.version, f.created, f.modified
  FROM agentfs_files f
  WHERE f.namespace = ns AND f.path >= low AND f.path < high
    AND (containing IS NULL OR strpos(f.path, containing) > 0)
    AND CASE
      WHEN probe_scheme IS NULL OR f.scheme IS DISTINCT FROM probe_scheme THEN true
      WHEN length(f.signature) = 0 THEN false
      ELSE cardinality(probe) = 0 OR true
        AND get_bit(f.signature, probe[1] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[2] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[3] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[4] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[5] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[6] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[7] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[8] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[9] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[10] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[11] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[12] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[13] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[14] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[15] & (8 * length(f.signature) - 1)) = 1
        AND get_bit(f.signature, probe[16] & (8 * length(f.signature) - 1)) = 1
    END
  ORDER BY f.path
  LIMIT most;
END $$;

-- The first file in or under each child of a directory. It steps over what a subdirectory holds.
CREATE FUNCTION agentfs_children(ns text, prefix text, low text, high text, most bigint)
RETURNS SETOF agentfs_entry
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
  child agentfs_entry;
  slash integer;
BEGIN
  WHILE most > 0 LOOP
    SELECT f.path, f.size, f.version, f.created, f.modified INTO child
    FROM agentfs_files f
    WHERE f.namespace = ns AND f.path >= low AND f.path < high
    ORDER BY f.path LIMIT 1;
    EXIT WHEN NOT FOUND;
    RETURN NEXT child;
    slash := strpos(substr(child.path, length(prefix) + 1), '/');
    low := CASE WHEN slash = 0 THEN child.path || chr(1)
                ELSE left(child.path, length(prefix) + slash - 1) || '0' END;
    most := most - 1;
  END LOOP;
END $$;

-- Stores files, and gives an outcome for each. An expected version is NULL for any, or '' for none.
CREATE FUNCTION agentfs_put(
  ns text, paths text[], expected text[], versions text[], times bigint[], contents bytea[],
  schemes smallint[], signatures bytea[]
) RETURNS SETOF text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
  put record;
  old record;
  parent text;
  new_id bigint;
  -- A file made earlier in this batch. No parent of it is a file, and the lock keeps that true.
  sibling text := '';
BEGIN
  IF cardinality(paths) > 1 THEN
    PERFORM agentfs_lock(ns);
  END IF;
  <<each_file>>
  FOR put IN SELECT * FROM unnest(paths, expected, versions, times, contents, schemes, signatures)
    AS t (path, expected, version, time, bytes, scheme, signature)
  LOOP
    SELECT id, version INTO old FROM agentfs_files WHERE namespace = ns AND path = put.path FOR UPDATE;
    IF NOT FOUND AND coalesce(put.expected, '') = '' THEN
      PERFORM agentfs_lock(ns);
      SELECT id, version INTO old FROM agentfs_files WHERE namespace = ns AND path = put.path FOR UPDATE;
    END IF;

    IF put.expected <> coalesce(old.version, '') THEN
      RETURN NEXT 'precondition';
      CONTINUE;
    ELSIF old.id IS NOT NULL THEN
      UPDATE agentfs_files
      SET size = length(put.bytes), version = put.version, modified = put.time,
          scheme = put.scheme, signature = put.signature
      WHERE namespace = ns AND path = put.path;
      UPDATE agentfs_contents SET bytes = put.bytes WHERE id = old.id;
      RETURN NEXT 'stored';
      CONTINUE;
    ELSIF EXISTS (
      SELECT FROM agentfs_files WHERE namespace = ns AND path >= put.path || '/' AND path < put.path || '0'
    ) THEN
      RETURN NEXT 'directory';
      CONTINUE;
    END IF;

    parent := put.path;
    LOOP
      parent := left(parent, -strpos(reverse(parent), '/'));
      EXIT WHEN parent = '' OR starts_with(sibling, parent || '/');
      IF EXISTS (SELECT FROM agentfs_files WHERE namespace = ns AND path = parent) THEN
        RETURN NEXT 'parent';
        CONTINUE each_file;
      END IF;
    END LOOP;
    INSERT INTO agentfs_files (namespace, path, size, version, created, modified, scheme, signature)
    VALUES (ns, put.path, length(put.bytes), put.version, put.time, put.time, put.scheme, put.signature)
    RETURNING id INTO new_id;
    INSERT INTO agentfs_contents VALUES (new_id, put.bytes);
    sibling := put.path;
    RETURN NEXT 'stored';
  END LOOP;
END $$;

CREATE FUNCTION agentfs_delete(ns text, target text, expected text) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
  old record;
BEGIN
  SELECT id, version INTO old FROM agentfs_files WHERE namespace = ns AND path = target FOR UPDATE;
  IF NOT FOUND THEN
    RETURN 'missing';
  ELSIF expected <> old.version THEN
    RETURN 'precondition';
  END IF;
  DELETE FROM agentfs_files WHERE namespace = ns AND path = target;
  DELETE FROM agentfs_contents WHERE id = old.id;
  RETURN 'deleted';
END $$;

CREATE FUNCTION agentfs_delete_range(ns text, low text, high text) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
  ids bigint[];
BEGIN
  PERFORM agentfs_lock(ns);
  WITH gone AS (
    DELETE FROM agentfs_files WHERE namespace = ns AND path >= low AND path < high RETURNING id
  )
  SELECT array_agg(id) INTO ids FROM gone;
  DELETE FROM agentfs_contents WHERE id = ANY (ids);
  RETURN coalesce(cardinality(ids), 0);
END $$;

-- Adds the bytes ?3 to the file ?2, whose version has been checked. ?4 is the size of a block.
INSERT INTO appends
SELECT id, size / ?4, ?3 FROM files WHERE namespace = ?1 AND path = ?2
ON CONFLICT DO UPDATE SET bytes = CAST(bytes || excluded.bytes AS BLOB);

UPDATE files SET size = size + length(?3), version = ?5, modified = ?6, signature = ?7
WHERE namespace = ?1 AND path = ?2;

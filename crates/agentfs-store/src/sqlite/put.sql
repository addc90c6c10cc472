INSERT INTO files (namespace, path, size, version, created, modified, scheme, signature)
VALUES (?1, ?2, length(?3), ?4, ?5, ?5, ?6, ?7)
ON CONFLICT DO UPDATE SET size = length(?3), version = ?4, modified = ?5, scheme = ?6, signature = ?7;

REPLACE INTO contents SELECT id, ?3 FROM files WHERE namespace = ?1 AND path = ?2;

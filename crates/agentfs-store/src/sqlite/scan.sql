-- One page of a range of paths. ?5 is text that a path must contain, or NULL.
--
-- With a scheme in ?6, signatures are tested too; ?7 says that the probe has no hashes. SQLite
-- cannot read a bit of a blob, so each hash is a pair: the index of its byte, and the 128 values
-- of a byte in which its bit is set.
SELECT path, size, version, created, modified
FROM files
WHERE namespace = ?1 AND path >= ?2 AND path < ?3
  AND (?5 IS NULL OR instr(path, ?5))
  AND (?6 IS NULL OR scheme IS NOT ?6 OR length(signature) > 0 AND (?7 OR TRUE
    AND instr(?9, substr(signature, (?8 & (length(signature) - 1)) + 1, 1))
    AND instr(?11, substr(signature, (?10 & (length(signature) - 1)) + 1, 1))
    AND instr(?13, substr(signature, (?12 & (length(signature) - 1)) + 1, 1))
    AND instr(?15, substr(signature, (?14 & (length(signature) - 1)) + 1, 1))
    AND instr(?17, substr(signature, (?16 & (length(signature) - 1)) + 1, 1))
    AND instr(?19, substr(signature, (?18 & (length(signature) - 1)) + 1, 1))
    AND instr(?21, substr(signature, (?20 & (length(signature) - 1)) + 1, 1))
    AND instr(?23, substr(signature, (?22 & (length(signature) - 1)) + 1, 1))
    AND instr(?25, substr(signature, (?24 & (length(signature) - 1)) + 1, 1))
    AND instr(?27, substr(signature, (?26 & (length(signature) - 1)) + 1, 1))
    AND instr(?29, substr(signature, (?28 & (length(signature) - 1)) + 1, 1))
    AND instr(?31, substr(signature, (?30 & (length(signature) - 1)) + 1, 1))
    AND instr(?33, substr(signature, (?32 & (length(signature) - 1)) + 1, 1))
    AND instr(?35, substr(signature, (?34 & (length(signature) - 1)) + 1, 1))
    AND instr(?37, substr(signature, (?36 & (length(signature) - 1)) + 1, 1))
    AND instr(?39, substr(signature, (?38 & (length(signature) - 1)) + 1, 1))
  ))
ORDER BY path
LIMIT ?4

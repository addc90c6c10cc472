-- ARGV: the version of a write.
return has_receipt(ARGV[1]) and 1 or 0

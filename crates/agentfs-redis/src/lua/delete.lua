local id, path, expected = unpack(ARGV)
if has_receipt(id) then return 'deleted' end
local version = describe(path)
if not version then return 'missing' end
if not holds(expected, version) then return 'precondition' end
remove(path)
leave_receipt(id)
return 'deleted'

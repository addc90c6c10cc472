-- The first file in or under each child of a directory. It steps over what a subdirectory holds:
-- "0" is the character after "/".
local prefix, low, high, limit = unpack(ARGV)
local found = {}
for i = 1, tonumber(limit) do
  local path = range(low, high, 1)[1]
  if not path then break end
  found[i] = { path, redis.call('HGET', meta, path) }
  local slash = string.find(path, '/', #prefix + 1, true)
  low = slash and string.sub(path, 1, slash - 1) .. '0' or path .. '\1'
end
return found

-- ARGV: for each file its path, expected version, new version, time, content and signature.
-- A script does not roll back, so each file is checked in full before its first write.
local function put(path, expected, version, time, content, signature)
  if has_receipt(version) then return 'stored' end
  local old, created = describe(path)
  if not holds(expected, old) then return 'precondition' end
  if not old then
    if is_dir(path) then return 'directory' end
    if is_under_file(path) then return 'parent' end
  end
  replace_content(path, content)
  redis.call('HSET', signatures, path, signature)
  local about = table.concat({ #content, version, created or time, time }, ' ')
  redis.call('HSET', meta, path, about, 'format', format)
  redis.call('ZADD', paths, 0, path)
  leave_receipt(version)
  return 'stored'
end

local outcomes = {}
for i = 1, #ARGV, 6 do
  outcomes[#outcomes + 1] = put(unpack(ARGV, i, i + 5))
end
return outcomes

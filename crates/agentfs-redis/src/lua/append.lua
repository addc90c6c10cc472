-- Takes what put.lua does for one file, but adds the content to its end.
local path, expected, version, time, content, signature = unpack(ARGV)
if has_receipt(version) then return 'stored' end
local old, created = describe(path)
if not old or not holds(expected, old) then return 'precondition' end
local size = size_of(path)
local field = block_field(path, size)
if content ~= '' then
  redis.call('HSET', contents, field, (redis.call('HGET', contents, field) or '') .. content)
end
redis.call('HSET', signatures, path, signature)
local about = table.concat({ size + #content, version, created, time }, ' ')
redis.call('HSET', meta, path, about, 'format', '2')
leave_receipt(version)
return 'stored'

-- Gives a file's meta, `most` bytes from each of its ends, and its signature.
--
-- Reading any of a field copies all of it. So if the file's last block has enough, its first bytes
-- are left out.
local path, most = ARGV[1], tonumber(ARGV[2])
local about = redis.call('HGET', meta, path)
if not about then return false end
local first, last, fields = '', '', block_fields(path)
for i = #fields, 1, -1 do
  if #last >= most then break end
  last = (redis.call('HGET', contents, fields[i]) or '') .. last
end
if #last < most then
  local body = redis.call('HGET', contents, path)
  first, last = string.sub(body, 1, most), string.sub(body, -most) .. last
end
return { about, first, string.sub(last, -most), redis.call('HGET', signatures, path) or '' }

-- ARGV: an id, the destination if nothing may be there, and the time if it is a copy. Then, for each
-- file, its path, its new path and its new version. Gives how many files went, or else what is in
-- the way and where. A script does not roll back, so all is checked before the first write.
local id, vacant, copy_time = unpack(ARGV, 1, 3)
if has_receipt(id) then return { (#ARGV - 3) / 3, '', '' } end

local files = {}
for i = 4, #ARGV, 3 do
  if describe(ARGV[i]) then files[#files + 1] = { unpack(ARGV, i, i + 2) } end
end
if #files == 0 then return { 0, 'missing', '' } end
if vacant ~= '' and (describe(vacant) or is_dir(vacant)) then return { 0, 'exists', vacant } end
for _, file in ipairs(files) do
  if is_dir(file[2]) then return { 0, 'directory', file[2] } end
  if is_under_file(file[2]) then return { 0, 'parent', file[2] } end
end

for _, file in ipairs(files) do
  local from, to, version = unpack(file)
  local size, times = string.match(redis.call('HGET', meta, from), '^(%d+) %S+ (.*)')
  if copy_time ~= '' then times = copy_time .. ' ' .. copy_time end
  replace_content(to, table.concat(parts_of(from)))
  redis.call('HSET', signatures, to, redis.call('HGET', signatures, from) or '')
  redis.call('HSET', meta, to, table.concat({ size, version, times }, ' '))
  redis.call('ZADD', paths, 0, to)
  if copy_time == '' then remove(from) end
end
leave_receipt(id)
return { #files, '', '' }

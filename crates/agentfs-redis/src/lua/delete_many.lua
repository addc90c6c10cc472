-- ARGV: an id, then paths. Gives how many of them were files.
local id, found = ARGV[1], {}
if has_receipt(id) then return #ARGV - 1 end
for i = 2, #ARGV do
  if redis.call('HEXISTS', meta, ARGV[i]) == 1 then found[#found + 1] = ARGV[i] end
end
if #found > 0 then
  remove(unpack(found))
  leave_receipt(id)
end
return #found

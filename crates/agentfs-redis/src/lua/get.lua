-- ARGV: the most bytes in a file, then paths. Gives the meta and parts of as many as fit.
local found, budget = {}, 8 * 1024 * 1024
for i = 2, #ARGV do
  local about = redis.call('HGET', meta, ARGV[i])
  local size = about and tonumber(string.match(about, '^%d+'))
  local content = {}
  if about and size <= tonumber(ARGV[1]) then
    -- Only a file by itself may go over the budget, which is within what Upstash sends at once.
    if size > budget and #found > 0 then break end
    content = parts_of(ARGV[i])
    budget = budget - size
  end
  found[i - 1] = { about, content }
end
return found

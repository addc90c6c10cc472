-- One page of a range. Gives the last path looked at unless the range has ended, and the path and
-- meta of each file found. With a scheme, signatures are tested against the hashes that follow.
local low, high, limit, containing, scheme = unpack(ARGV, 1, 5)
limit = tonumber(limit)
local hashes = {}
for i = 6, #ARGV do hashes[i - 5] = tonumber(ARGV[i]) end
local band, rshift, byte = bit.band, bit.rshift, string.byte

-- The first byte of a stored signature is its scheme.
local function admits(signature)
  if not signature or byte(signature, 1) ~= scheme then return true end
  local mask = #signature - 2
  if mask < 0 then return false end
  for _, hash in ipairs(hashes) do
    if band(rshift(byte(signature, band(rshift(hash, 3), mask) + 2), band(hash, 7)), 1) == 0 then
      return false
    end
  end
  return true
end

scheme = tonumber(scheme)
local count = (containing == '' and #hashes == 0) and math.min(limit, 2000) or 2000
local batch, named = range(low, high, count), {}
for _, path in ipairs(batch) do
  if string.find(path, containing, 1, true) then named[#named + 1] = path end
end
local stored = scheme and #named > 0 and redis.call('HMGET', signatures, unpack(named))

local found = {}
for i, path in ipairs(named) do
  if not stored or admits(stored[i]) then
    found[#found + 1] = { path, redis.call('HGET', meta, path) }
    if #found >= limit then return { path, found } end
  end
end
return { #batch == count and batch[count], found }

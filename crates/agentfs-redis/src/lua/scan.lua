-- One page of a range. Gives the last path looked at unless the range has ended, and the path and
-- meta of each file found. With a scheme, signatures are tested against the lists of hashes that
-- follow, each of which ends with -1. A signature must have all of one list.
local low, high, limit, containing, scheme = unpack(ARGV, 1, 5)
limit = tonumber(limit)
local alternatives, hashes = {}, {}
for i = 6, #ARGV do
  local hash = tonumber(ARGV[i])
  if hash >= 0 then
    hashes[#hashes + 1] = hash
  else
    alternatives[#alternatives + 1], hashes = hashes, {}
  end
end
local band, rshift, byte = bit.band, bit.rshift, string.byte

-- The first byte of a stored signature is its scheme.
local function has_all(signature, mask, hashes)
  for i = 1, #hashes do
    local hash = hashes[i]
    if band(rshift(byte(signature, band(rshift(hash, 3), mask) + 2), band(hash, 7)), 1) == 0 then
      return false
    end
  end
  return true
end

local function admits(signature)
  if not signature or byte(signature, 1) ~= scheme then return true end
  local mask = #signature - 2
  if mask < 0 then return false end
  for i = 1, #alternatives do
    if has_all(signature, mask, alternatives[i]) then return true end
  end
  return false
end

scheme = tonumber(scheme)
local count = (containing == '' and #ARGV <= 6) and math.min(limit, 2000) or 2000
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

-- What every script starts with. `docs/formats.md` describes the keys.
local paths, meta, signatures, contents, receipts = unpack(KEYS)

local FORMAT = '1'
local format = redis.call('HGET', meta, 'format')
if format and format ~= FORMAT then
  return redis.error_reply('FORMAT ' .. format)
end

-- Up to `count` paths from `low`, and before `high`.
local function range(low, high, count)
  return redis.call('ZRANGE', paths, '[' .. low, '(' .. high, 'BYLEX', 'LIMIT', 0, count)
end

-- A file's version and creation time. Numbers stay text, since Lua prints only 14 digits.
local function describe(path)
  return string.match(redis.call('HGET', meta, path) or '', '^%d+ (%S+) (%S+)')
end

-- An expected version is `*` for any, `-` for none, or `=` and the version.
local function holds(expected, version)
  return expected == '*' or expected == (version and '=' .. version or '-')
end

-- A change that is sent again finds its receipt, and does nothing.
local function has_receipt(id)
  return redis.call('ZSCORE', receipts, id)
end

local function leave_receipt(id)
  local now, keep = tonumber(redis.call('TIME')[1]), 600
  redis.call('ZADD', receipts, now, id)
  local expired = math.min(redis.call('ZCOUNT', receipts, '-inf', now - keep), 100)
  if expired > 0 then
    redis.call('ZREMRANGEBYRANK', receipts, 0, expired - 1)
  end
  redis.call('EXPIRE', receipts, keep)
end

local function remove(...)
  redis.call('ZREM', paths, ...)
  for _, key in ipairs({ meta, signatures, contents }) do
    redis.call('HDEL', key, ...)
  end
  if redis.call('EXISTS', paths) == 0 then
    redis.call('DEL', meta)
  end
end

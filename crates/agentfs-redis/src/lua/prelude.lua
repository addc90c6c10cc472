-- What every script starts with. `docs/formats.md` describes the keys.
local paths, meta, signatures, contents, receipts = unpack(KEYS)

-- A namespace stays at format 1, which earlier releases can use, until it has appended blocks.
local format = redis.call('HGET', meta, 'format') or '1'
if format ~= '1' and format ~= '2' then
  return redis.error_reply('FORMAT ' .. format)
end

-- Up to `count` paths from `low`, and before `high`.
local function range(low, high, count)
  return redis.call('ZRANGE', paths, '[' .. low, '(' .. high, 'BYLEX', 'LIMIT', 0, count)
end

local function is_dir(path)
  return #range(path .. '/', path .. '0', 1) > 0
end

local function is_under_file(path)
  for slash in string.gmatch(path, '.()/') do
    if redis.call('HEXISTS', meta, string.sub(path, 1, slash - 1)) == 1 then return true end
  end
  return false
end

-- A file's version and creation time. Numbers stay text, since Lua prints only 14 digits.
local function describe(path)
  return string.match(redis.call('HGET', meta, path) or '', '^%d+ (%S+) (%S+)')
end

local function size_of(path)
  return tonumber(string.match(redis.call('HGET', meta, path) or '', '^%d+'))
end

-- Appended bytes are kept in one field of `contents` for each block, by where they begin.
local BLOCK = 65536

local function block_field(path, offset)
  return path .. '\0' .. math.floor(offset / BLOCK)
end

-- The fields that may hold a file's appended bytes, in order.
local function block_fields(path)
  local fields = {}
  if format == '2' then
    local body, size = redis.call('HSTRLEN', contents, path), size_of(path) or 0
    for offset = body - body % BLOCK, size > body and size or -1, BLOCK do
      fields[#fields + 1] = block_field(path, offset)
    end
  end
  return fields
end

local function drop_blocks(path)
  for _, field in ipairs(block_fields(path)) do redis.call('HDEL', contents, field) end
end

-- The old blocks go last, so that a service which refuses the new content leaves the file whole.
local function replace_content(path, content)
  local old_blocks = block_fields(path)
  redis.call('HSET', contents, path, content)
  for _, field in ipairs(old_blocks) do redis.call('HDEL', contents, field) end
end

-- A file's bytes, as a list of parts. Joining them here would hold up the server.
local function parts_of(path)
  local parts = { redis.call('HGET', contents, path) }
  for _, field in ipairs(block_fields(path)) do
    parts[#parts + 1] = redis.call('HGET', contents, field) or ''
  end
  return parts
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
  for _, path in ipairs({ ... }) do drop_blocks(path) end
  redis.call('ZREM', paths, ...)
  for _, key in ipairs({ meta, signatures, contents }) do
    redis.call('HDEL', key, ...)
  end
  if redis.call('EXISTS', paths) == 0 then
    redis.call('DEL', meta)
  end
end

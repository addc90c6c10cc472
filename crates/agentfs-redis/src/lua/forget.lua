-- Once a namespace has no files, its name is left only in the key of its receipts.
if redis.call('EXISTS', paths) == 0 then
  redis.call('DEL', receipts)
end

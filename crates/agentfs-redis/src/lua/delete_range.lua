-- Deletes the first files of a range. Gives their number, and whether the range is then empty.
local id, low, high = unpack(ARGV)
if has_receipt(id) then return { 0, 0 } end
local batch = range(low, high, 500)
if #batch > 0 then
  remove(unpack(batch))
  leave_receipt(id)
end
return { #batch, #range(low, high, 1) == 0 and 1 or 0 }

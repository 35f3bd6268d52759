-- Shared by the scripts that act on a lease.

local function is_holder(record, token)
  return record and record[STATE] == IS_LEASED and record[HOLD][TOKEN] == tonumber(token)
end

-- 1 if this call, or the same one before it, ended the lease. Otherwise 0.
local function settle(id, token, name, ending)
  local record, receipt = held[id], name .. token
  if not is_holder(record, token) then
    return record and record[RECEIPT] == receipt and 1 or 0
  end
  record[RECEIPT] = receipt
  held[id] = end_lease(record, now, ending)
  return 1
end

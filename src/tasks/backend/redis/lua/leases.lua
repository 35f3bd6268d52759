-- Shared by the scripts that act on a lease.

local function is_holder(record, token)
  return record and record[STATE] == IS_LEASED and record[LEASE][TOKEN] == tonumber(token)
end

-- Has the task wait again, and takes this attempt off its count.
local function give_back(record, due)
  record[STATE], record[DUE], record[ATTEMPTS] = IS_WAITING, due, record[ATTEMPTS] - 1
end

-- 1 if this call, or the same one before it, ended the lease. Otherwise 0.
local function settle(id, token, name, ending)
  local record, this_ending = records[id], name .. token
  if not is_holder(record, token) then
    return record and record[LAST_ENDING] == this_ending and 1 or 0
  end
  record[LAST_ENDING] = this_ending
  records[id] = end_lease(id, record, now, ending)
  return 1
end

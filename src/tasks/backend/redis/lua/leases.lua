-- Shared by the scripts that act on a lease. A token is 8 bytes.

local function is_holder(record, token)
  return record and record.state == IS_LEASED and record.token == token
end

-- How a lease was ended, as stored so that a repeated call is recognised.
local function ending_mark(letter, token)
  return letter .. token:sub(5)
end

-- Has the task wait again, and takes this attempt off its count.
local function give_back(record, due)
  record.state, record.due, record.attempts = IS_WAITING, due, record.attempts - 1
end

-- As `give_back`, for a task that has not run to an end. It keeps its place, and stays a suspect.
local function release(record, expiries)
  give_back(record, record.due)
  record.expiries = expiries
end

-- 1 if this call, or the same one before it, ended the lease. Otherwise 0.
local function settle(id, token, letter, ending, failure)
  local record, mark = records[id], ending_mark(letter, token)
  if not is_holder(record, token) then
    return record and record.last_ending == mark and 1 or 0
  end
  record.last_ending = mark
  records[id] = end_lease(id, record, now_us, ending, failure)
  return 1
end

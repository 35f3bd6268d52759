-- The start of every script: names the keys and a record's fields, checks the format, and reads
-- the clock.
--
-- KEYS  meta, tasks, pending, leased, done, dead: docs/reference/formats.md describes format 1
-- ARGV  the channel, '1' if every commit must write (so that WAIT has something to wait for),
--       then the script's own arguments

local META, TASKS, PENDING, LEASED, DONE, DEAD = unpack(KEYS)
local FIRST_ARG = 3
local FORMAT = 1
-- Each priority has a band of scores in PENDING: (255 - priority) * BAND + due time. A double holds
-- that exactly.
local BAND = 2 ^ 45

-- A record is a MessagePack array with these fields, `false` where one is not set. A version is
-- two halves, since a Lua number cannot hold 64 bits.
local STATE, PRIORITY, DUE, ARRIVAL, VERSION_HIGH, VERSION_LOW = 1, 2, 3, 4, 5, 6
local ATTEMPTS, FELL_DUE, PAYLOAD, ERROR = 7, 8, 9, 10
-- UNTIL is the end of the lease or of retention. EARLIER is the done record of the version before.
-- LAST_ENDING says how the last lease was ended, so that a repeated call is recognised.
local UNTIL, LEASE, EARLIER, LAST_ENDING = 11, 12, 13, 14
-- The fields of LEASE.
local TOKEN, MAX_ATTEMPTS, REMEMBER, SUCCESSOR = 1, 2, 3, 4
local IS_WAITING, IS_LEASED, IS_DONE, IS_DEAD = 0, 1, 2, 3

-- Returns a key of the wrong type if there is one. Otherwise nil, and any key that exists.
local function check_keys()
  local any
  for index, key in ipairs(KEYS) do
    local kind = redis.call('TYPE', key).ok
    if kind ~= 'none' then
      any = any or key
      if kind ~= (index <= 2 and 'hash' or 'zset') then
        return key
      end
    end
  end
  return nil, any
end

local meta = redis.pcall('HMGET', META, 'format', 'number')
local format = tonumber(meta[1])
if format and format > FORMAT then
  return redis.error_reply('DUEWHEEL the queue is in format ' .. format
    .. ', newer than format ' .. FORMAT .. ', which this duewheel reads')
end
local foreign, any = check_keys()
if foreign or (any and format ~= FORMAT) then
  return redis.error_reply('DUEWHEEL the key ' .. (foreign or any)
    .. ' was not written by duewheel, or the key ' .. META .. ' was deleted')
end

local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Numbers for arrivals. They follow the clock, so that none repeats after the
-- server has lost data.
local number = math.max(tonumber(meta[2]) or 0, now_us)
local must_write_meta = ARGV[2] == '1'
local function next_number()
  number, must_write_meta = number + 1, true
  return number
end

-- `kind` is 'after' or 'at'. A future time rounds up, so that it is never early.
local function due_time(kind, micros)
  local at = kind == 'after' and now_us + micros or tonumber(micros)
  return at > now_us and math.ceil(at / 1000) or math.floor(at / 1000)
end

-- Rate limits. src/tasks/model/rate.rs is their specification.
--
-- Each member of CLAIM_LOG is a `LoggedClaim`, scored by its time in microseconds.

-- Total, total before, the largest count, the longest window.
local LOGGED = '>I7I7I4I7'
local FEWEST_KEPT = 256

-- If the clock has been set back, the claims that still count become one entry, made now.
local function rewind_log()
  local ahead = call('ZRANGE', CLAIM_LOG, score_text((now + CLOCK_SLACK + 1) * 1000), '+inf', 'BYSCORE', 'LIMIT', '0', '1')[1]
  if ahead then
    local total, _, largest, longest = unpack_from(LOGGED, call('ZRANGE', CLAIM_LOG, '-1', '-1')[1])
    local first = call('ZRANGE', CLAIM_LOG, score_text(now_us - longest + 1), '+inf', 'BYSCORE', 'LIMIT', '0', '1')[1]
    local _, total_before = unpack_from(LOGGED, first)
    local merged = pack(LOGGED, total, total_before, largest, longest)
    write({ { 'ZREMRANGEBYRANK', CLAIM_LOG, { 0, -1 } }, { 'ZADD', CLAIM_LOG, { score_text(now_us), merged } } })
  end
end

-- How many tasks may be claimed now, and when to ask again once they have been, in microseconds.
local function allowance(count, window)
  rewind_log()
  local first = call('ZRANGE', CLAIM_LOG, score_text(now_us - window + 1), '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')
  if not first[1] then
    return count, now_us + window
  end
  local _, total_before = unpack_from(LOGGED, first[1])
  local total = unpack_from(LOGGED, call('ZRANGE', CLAIM_LOG, '-1', '-1')[1])
  return count - (total - total_before), first[2] + window
end

-- Adds the commands that log a claim of `taken` tasks under this limit.
local function log_claim(commands, taken, count, window)
  local last, at, total_before = call('ZRANGE', CLAIM_LOG, '-1', '-1', 'WITHSCORES'), now_us, 0
  if last[1] then
    local total, _, largest, longest = unpack_from(LOGGED, last[1])
    at, total_before, count, window = math.max(at, last[2]), total, math.max(count, largest), math.max(window, longest)
  end
  local needed = math.min(1 + call('ZCOUNT', CLAIM_LOG, score_text(now_us - window + 1), '+inf'), count)
  local surplus = math.min(2, 1 + call('ZCARD', CLAIM_LOG) - math.max(needed, FEWEST_KEPT))
  local entry = pack(LOGGED, total_before + taken, total_before, count, window)
  commands[#commands + 1] = { 'ZADD', CLAIM_LOG, { score_text(at), entry } }
  commands[#commands + 1] = { 'ZREMRANGEBYRANK', CLAIM_LOG, surplus > 0 and { 0, surplus - 1 } or {} }
end


-- Row     state, limit, and the last page's cursor if there is one: a score and a hex member
-- Result  the next cursor (false after the last page), and the statuses
--
-- There is no result while expired leases remain to be ended.

local state, limit, after_score, after_member = unpack(ARGV, FIRST_ARG)
limit = tonumber(limit)
if not catch_up() then
  return reply({})
end
local key, ranges = ranges_of(state)

local function hex(bytes)
  return (string.gsub(bytes, '.', function(byte)
    return string.format('%02x', string.byte(byte))
  end))
end

-- Lua's `<` follows the server's locale, and a sorted set does not.
local function is_after(left, right)
  for at = 1, math.min(#left, #right) do
    if string.byte(left, at) ~= string.byte(right, at) then
      return string.byte(left, at) > string.byte(right, at)
    end
  end
  return #left > #right
end

local function rank_of(score)
  return redis.call('ZCOUNT', key, '-inf', score - 1)
end

-- The cursor's member may be gone, so its place among equal scores is found by bisection.
local start = 0
if after_score then
  local high
  start, high = rank_of(tonumber(after_score)), rank_of(after_score + 1)
  while start < high do
    local middle = math.floor((start + high) / 2)
    if is_after(hex(redis.call('ZRANGE', key, middle, middle)[1]), after_member) then
      high = middle
    else
      start = middle + 1
    end
  end
end

local ids, members, scores = {}, {}, {}
for _, range in ipairs(ranges) do
  local first = math.max(start, rank_of(range[1]))
  local stop = math.min(redis.call('ZCOUNT', key, '-inf', range[2]), first + limit - #ids)
  local found = first < stop and redis.call('ZRANGE', key, first, stop - 1, 'WITHSCORES') or {}
  for at = 1, #found, 2 do
    local index = #ids + 1
    ids[index], members[index], scores[index] = id_of(key, found[at]), found[at], found[at + 1]
  end
  if #ids == limit then
    break
  end
end

local count, statuses = load(ids), {}
for index = 1, count do
  statuses[index] = status_of(ids[index])
end
local has_more = count == limit or count < #ids
local cursor = has_more and string.format('%.0f', scores[count]) .. '.' .. hex(members[count])
return reply({ { cursor, statuses } })

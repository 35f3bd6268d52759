-- Paging through a sorted set. A cursor is the score and the member, in hex, of a page's last entry.

local function hex(bytes)
  return (bytes:gsub('.', function(byte)
    return string.format('%02x', byte:byte())
  end))
end

-- Lua's `<` follows the server's locale, and a sorted set does not.
local function is_after(left, right)
  for at = 1, math.min(#left, #right) do
    if left:byte(at) ~= right:byte(at) then
      return left:byte(at) > right:byte(at)
    end
  end
  return #left > #right
end

local function rank_of(key, score)
  return call('ZCOUNT', key, '-inf', '(' .. score_text(score))
end

-- The cursor's member may be gone, so its place among equal scores is found by bisection.
local function rank_after(key, score, member)
  local low, high = rank_of(key, score), rank_of(key, score + 1)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if is_after(hex(call('ZRANGE', key, middle, middle)[1]), member) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

-- Opens up to `limit` records from these ranges of scores. Returns their ids and the next cursor.
local function open_page(key, ranges, limit, after_score, after_member)
  local start = after_score and rank_after(key, after_score, after_member) or 0
  local members, scores = {}, {}
  for _, range in ipairs(ranges) do
    local first = math.max(start, rank_of(key, range[1]))
    local stop = math.min(call('ZCOUNT', key, '-inf', range[2]), first + limit - #members)
    local found = first < stop and call('ZRANGE', key, first, stop - 1, 'WITHSCORES') or {}
    for at = 1, #found, 2 do
      members[#members + 1], scores[#scores + 1] = found[at], found[at + 1]
    end
    if #members == limit then
      break
    end
  end
  local ids, reached = open_listed(key, members)
  local has_more = reached == limit or reached < #members
  return ids, has_more and score_text(scores[reached]) .. '.' .. hex(members[reached])
end

-- The ids that were logged for one time, each once, in the order of their SHA-1 digests, and those
-- digests. They are quicker to compare than long ids. It leaves out the ids up to the digest `after`.
local function ids_logged_for(forget, after)
  local digests, id_by_digest, ids = {}, {}, {}
  for _, member in ipairs(call('ZRANGE', DONE, forget, forget, 'BYSCORE')) do
    for _, id in ipairs(logged_ids(member)) do
      local digest = redis.sha1hex(id)
      if digest > after and not id_by_digest[digest] then
        digests[#digests + 1], id_by_digest[digest] = digest, id
      end
    end
  end
  table.sort(digests)
  for index, digest in ipairs(digests) do
    ids[index] = id_by_digest[digest]
  end
  return ids, digests
end

-- The cursor of the done tasks is an end of retention, and the digest of the last id listed for it.
local function open_done_page(latest, limit, after_score, after_member)
  local ids, from, examined = {}, math.max(tonumber(after_score) or 0, now + 1), 0
  while true do
    local forget = tonumber(call('ZRANGE', DONE, from, latest or '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2])
    if not forget then
      return ids, false
    end
    local logged, digests = ids_logged_for(forget, forget == tonumber(after_score) and after_member or '')
    local stored = fetch({ unpack(logged, 1, math.min(#logged, limit - examined)) })
    for index, packed in ipairs(stored) do
      local id, record = logged[index], is_record(packed) and packed:byte() == IS_DONE and decode(packed)
      if record and record.forget == forget then
        open(id, packed)
        ids[#ids + 1] = id
      end
    end
    examined, from = examined + #stored, forget + 1
    if examined == limit or #stored < #logged then
      return ids, score_text(forget) .. '.' .. digests[#stored]
    end
  end
end

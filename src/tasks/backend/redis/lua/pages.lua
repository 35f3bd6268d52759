-- Paging through a sorted set. A cursor is the score and the member, in hex, of a page's last entry. The done
-- are paged from their highest score down, as is any set that `is_reversed`.

-- How many records a page may read for a filter, which takes about as long as opening STEP.
local SCAN_STEP = 512

-- Makes a test of an id and its stored record from the texts of a `Filter`, or nil if all are empty.
local function read_filter(group, prefix, text)
  return group .. prefix .. text ~= '' and function(id, packed)
    -- Searching the bytes spares decoding most of the records that do not match.
    if id:sub(1, #prefix) ~= prefix or not is_record(packed) or not packed:find(group, 1, true) or not packed:find(text, 1, true) then
      return false
    end
    local record = decode(packed)
    return (group == '' or record.group == group) and (record.error or ''):find(text, 1, true)
  end or nil
end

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

-- The rank at which the members above the cursor start, or if `is_reversed` those at or above it. The cursor's
-- member may be gone, so its place among equal scores is found by bisection.
local function rank_at(key, score, member, is_reversed)
  local low, high = rank_of(key, score), rank_of(key, score + 1)
  while low < high do
    local middle = math.floor((low + high) / 2)
    local other = hex(call('ZRANGE', key, middle, middle)[1])
    if is_after(other, member) or is_reversed and other == member then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

-- Opens up to `limit` records from these ranges of scores. Returns their ids, the next cursor, and how many it read.
local function open_page(key, ranges, limit, after_score, after_member, filter, is_reversed)
  local cursor_rank, most = after_score and rank_at(key, after_score, after_member, is_reversed), filter and SCAN_STEP or limit
  local members, scores = {}, {}
  for _, range in ipairs(ranges) do
    local first, stop, found = rank_of(key, range[1]), call('ZCOUNT', key, '-inf', range[2]), {}
    if is_reversed then
      local size = call('ZCARD', key)
      stop = math.min(stop, cursor_rank or stop)
      first = math.max(first, stop - most)
      found = first < stop and call('ZRANGE', key, size - stop, size - first - 1, 'REV', 'WITHSCORES') or found
    else
      first = math.max(first, cursor_rank or first)
      stop = math.min(stop, first + most - #members)
      found = first < stop and call('ZRANGE', key, first, stop - 1, 'WITHSCORES') or found
    end
    for at = 1, #found, 2 do
      members[#members + 1], scores[#scores + 1] = found[at], found[at + 1]
    end
    if #members == most then
      break
    end
  end
  local ids, reached = open_listed(key, members, filter, limit)
  local has_more = reached == most or reached < #members
  return ids, has_more and score_text(scores[reached]) .. '.' .. hex(members[reached]), reached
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
local function open_done_page(latest, limit, after_score, after_member, filter)
  local ids, from, examined = {}, tonumber(after_score or latest) or 2 ^ 53, 0
  local most = filter and SCAN_STEP or limit
  while true do
    local forget = tonumber(call('ZRANGE', DONE, score_text(from), now + 1, 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')[2])
    if not forget then
      return ids, false, examined
    end
    local logged, digests = ids_logged_for(forget, forget == tonumber(after_score) and after_member or '')
    local stored = fetch({ unpack(logged, 1, math.min(#logged, most - examined)) })
    for index, packed in ipairs(stored) do
      local id = logged[index]
      if is_record(packed) and packed:byte() == IS_DONE and unpack_from('>xI6', packed) == forget and (not filter or filter(id, packed)) then
        open(id, packed)
        ids[#ids + 1] = id
      end
      examined = examined + 1
      if #ids == limit or examined == most or index == #stored and index < #logged then
        return ids, score_text(forget) .. '.' .. digests[index], examined
      end
    end
    from = forget - 1
  end
end

-- A page of any state, up to the time `latest` if there is one.
local function open_state_page(state, latest, ...)
  if state == 'done' then
    return open_done_page(latest, ...)
  end
  local key, ranges = ranges_of(state, latest)
  return open_page(key, ranges, ...)
end

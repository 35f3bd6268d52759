-- Row     a task, as `adding.lua` describes it
-- Result  one of the five outcomes there

local ROW_WIDTH = 3

-- The usual case: the id is free, and the task has no group. Every row gets its arrival number here, so
-- that they stay in order.
local arrivals = {}
local function add_new(ids, stored, results, written)
  local set, listed, length, earliest = {}, {}, 0, math.huge
  for row = 1, #stored do
    local id, at = ids[row], FIRST_ARG + (row - 1) * ROW_WIDTH
    if stored[row] or written[id] ~= nil then
      arrivals[#arrivals + 1] = number + row
    elseif #ARGV[at + 1] > TERMS_BYTES then
      -- A later row for this id must come after it.
      arrivals[#arrivals + 1], written[id] = number + row, false
    else
      local packed, member, score, due = new_record(id, ARGV[at + 1], ARGV[at + 2], number + row)
      set[length + 1], set[length + 2], listed[length + 1], listed[length + 2] = id, packed, score, member
      results[row], written[id], length = NEW, packed, length + 2
      earliest = due < earliest and due or earliest
      note_size(packed)
    end
  end
  number, is_listed, must_write_meta = number + #stored, true, true
  write({ { 'HSET', TASKS, set }, { 'ZADD', PENDING, listed } })
  announce(earliest)
end

local function add_other(id, terms, rest)
  return add(id, terms, rest, table.remove(arrivals, 1))
end

return reply(change_each_row(ROW_WIDTH, add_other, add_new, true))

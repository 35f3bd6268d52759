-- Row     any number of writes. Each is a name, the expected revision or '', the new record or '', the
--         time from which that was worked out, how many tasks to add, and those as `adding.lua` has them.
-- Result  for each write, 1 if it took effect
--
-- A full server refuses it, unless it is sent as `CHANGE_SCHEDULES`: see `requests.rs`.

-- The front of a schedule's record: revision, next time. `packed.rs` has the rest.
local SCHEDULE = '>c7I6'

local accepted, set, timed, named, unset, earliest = {}, {}, {}, {}, {}, math.huge
local at, latest = FIRST_ARG, scheduled
while at <= #ARGV do
  local name, expected, new, as_of, task_count = unpack(ARGV, at, at + 4)
  local first_task, stored = at + 5, call('HGET', SCHEDULES, name)
  at = first_task + 3 * task_count
  accepted[#accepted + 1] = (stored and unpack_from(SCHEDULE, stored) or '') == expected and 1 or 0
  if accepted[#accepted] == 1 then
    is_listed, must_write_meta = true, true
    if new == '' then
      append(unset, name)
    else
      local _, next_time = unpack_from(SCHEDULE, new)
      append(set, name, new)
      append(timed, score_text(next_time), name)
      append(named, '0', name)
      earliest, latest = math.min(earliest, next_time), math.max(latest, as_of)
    end
    for task = first_task, at - 1, 3 do
      local id = ARGV[task]
      number = number + 1
      open(id, call('HGET', TASKS, id), true)
      add(id, ARGV[task + 1], ARGV[task + 2], number)
    end
  end
end

local commands = {
  { 'HSET', SCHEDULES, set }, { 'ZADD', SCHEDULE_TIMES, timed }, { 'ZADD', SCHEDULE_NAMES, named },
  { 'HDEL', SCHEDULES, unset }, { 'ZREM', SCHEDULE_TIMES, unset }, { 'ZREM', SCHEDULE_NAMES, unset },
  { 'HSET', META, latest > scheduled and { 'scheduled', score_text(latest) } or {} },
}
-- A key of the wrong type must fail the script before it has added a task.
call('ZCARD', SCHEDULE_TIMES)
call('ZCARD', SCHEDULE_NAMES)
commit()
write(commands)
announce(earliest)
return reply({ accepted })

-- Row     id, 'after' or 'at', microseconds
-- Result  1, or 0 if no job is pending

return reply(for_each_row(3, function(id, kind, micros)
  local job = pending_job(records[id])
  if job then
    job[FELL_DUE], job[DUE] = has_fallen_due(job), due_time(kind, micros)
  end
  return job and 1 or 0
end))

-- Row     id, 1 for a delay, microseconds
-- Result  1, or 0 if no job is pending

return reply(for_each_row(3, function(id, is_delay, micros)
  local job = pending_job(records[id])
  if job then
    job.fell_due, job.due = has_fallen_due(job), due_time(is_delay, micros)
  end
  return job and 1 or 0
end))

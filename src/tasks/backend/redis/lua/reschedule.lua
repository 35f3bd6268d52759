-- Row     id, 1 for a delay, microseconds
-- Result  1, or 0 if no job is pending

return reply(change_each_row(3, function(id, is_delay, micros)
  local job = pending_job(records[id])
  if job then
    local due = due_time(is_delay, micros)
    local changes_state = (due <= now) ~= (job.due <= now)
    job.fell_due, job.due, job.moved = has_fallen_due(job), due, changes_state and now_us or job.moved
  end
  return job and 1 or 0
end))

-- Row     id, priority
-- Result  1, or 0 if no job is pending

return reply(change_each_row(2, function(id, priority)
  local job = pending_job(records[id])
  if job then
    job.priority = tonumber(priority)
  end
  return job and 1 or 0
end))

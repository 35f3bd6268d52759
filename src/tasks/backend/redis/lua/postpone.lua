-- Row     id, milliseconds to add, the furthest that a due time may be from now in ms
-- Result  1, 0 if no job is pending or it is due, or -1 if it would be too far ahead

return reply(change_each_row(3, function(id, by, furthest)
  local job = pending_job(records[id])
  if not job or job.due <= now then
    return 0
  elseif job.due + by > now + furthest then
    return -1
  end
  job.due = job.due + by
  return 1
end))

-- Row     id
-- Result  'cancelled' and the payload, or 'late' or 'absent' and false

return reply(for_each_row(1, function(id)
  local record = records[id]
  local job = pending_job(record)
  if not job or has_fallen_due(job) then
    return { record and 'late' or 'absent', false }
  end
  if job == record then
    records[id] = record[EARLIER]
  else
    record[LEASE][SUCCESSOR] = false
  end
  return { 'cancelled', job[PAYLOAD] }
end))

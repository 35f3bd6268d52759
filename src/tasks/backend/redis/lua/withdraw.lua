-- Row     id
-- Result  1, or 0 if it is not waiting or has used an attempt

return reply(change_each_row(1, function(id)
  local record = records[id]
  if not record or record.state ~= IS_WAITING or record.attempts > 0 then
    return 0
  end
  records[id] = fall_back(record, now_us)
  return 1
end))

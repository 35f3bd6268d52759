-- Row     id
-- Result  1, or 0 if it is not dead

return reply(for_each_row(1, function(id)
  local record = records[id]
  if not record or record.state ~= IS_DEAD then
    return 0
  end
  record.state, record.attempts, record.due, record.error = IS_WAITING, 0, now, nil
  return 1
end))

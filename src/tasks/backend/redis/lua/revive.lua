-- Row     id
-- Result  1, or 0 if it is not dead

return reply(change_each_row(1, function(id)
  local record = records[id]
  if not record or record.state ~= IS_DEAD then
    return 0
  end
  revive(record)
  return 1
end))

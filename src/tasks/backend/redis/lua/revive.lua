-- Row     id
-- Result  1, or 0 if it is not dead

return reply(for_each_row(1, function(id)
  local record = records[id]
  if not record or record[STATE] ~= IS_DEAD then
    return 0
  end
  record[STATE], record[ATTEMPTS], record[DUE], record[ERROR] = IS_WAITING, 0, now, false
  return 1
end))

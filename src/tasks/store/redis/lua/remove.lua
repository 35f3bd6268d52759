-- Row     id
-- Result  its status beforehand

return reply(for_each_row(1, function(id)
  local status = status_of(id)
  held[id] = false
  return status
end))

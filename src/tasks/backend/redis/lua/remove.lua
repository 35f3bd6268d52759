-- Row     id
-- Result  its status beforehand

return reply(for_each_row(1, function(id)
  local status = status_of(id)
  records[id] = false
  return status
end))

-- Row     id
-- Result  its status

return reply(for_each_row(1, status_of))

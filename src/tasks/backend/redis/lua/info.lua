-- Result  1 if listed; 1 if paused; the marker of a copy, or false; the last arrival

return reply({ { is_listed and 1 or 0, is_paused and 1 or 0, copy_marker, tonumber(meta[2]) or number } })

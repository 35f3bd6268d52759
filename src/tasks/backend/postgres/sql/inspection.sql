
-- Looking at a whole queue. The client first calls duewheel.catch_up until it ends no more leases.

create function duewheel.catch_up(key bigint, out expired_ids bytea[], out transitions text[]) language plpgsql as $$
declare
  now_ms bigint := duewheel.now_us() / 1000;
begin
  select * into expired_ids, transitions from duewheel.expire_leases(key, 0, now_ms);
  perform duewheel.forget(key, 0, now_ms);
end $$;

-- This reads every row of the queue, so the planner is left free to scan the table.
create function duewheel.counts(key bigint) returns bigint[] language plpgsql
set search_path = pg_catalog, pg_temp set jit = off as $$
declare
  now_ms bigint := duewheel.now_us() / 1000;
begin
  return (
    select array[
      count(*) filter (where lane < 256 and at_ms > now_ms),
      count(*) filter (where lane < 256 and at_ms <= now_ms),
      count(*) filter (where lane = 256),
      count(*) filter (where lane = 257 and at_ms > now_ms),
      count(*) filter (where lane = 258)
    ] from duewheel.tasks where queue_key = key);
end $$;

-- A page of the tasks in one state. A cursor is the lane, time and arrival of a page's last task.
-- The page ends early if its payloads are large.
create function duewheel.list(key bigint, state_ text, after bigint[], most int)
returns table (task_id bytea, status text, cursor bigint[], ends_page boolean) language plpgsql as $$
declare
  now_ms bigint := duewheel.now_us() / 1000;
  first_lane int := case state_ when 'leased' then 256 when 'done' then 257 when 'dead' then 258 else 0 end;
  from_ms bigint := case when state_ in ('waiting', 'done') then now_ms + 1 else 0 end;
  to_ms bigint := case when state_ = 'due' then now_ms else 9223372036854775807 end;
  t duewheel.tasks;
  bytes bigint := 0;
begin
  after := greatest(after, array[first_lane, -1, -1]::bigint[]);
  for t in
    select * from duewheel.tasks
    where queue_key = key and (lane, at_ms, arrival) > (after[1], after[2], after[3])
      and lane <= greatest(first_lane, 255) and at_ms between from_ms and to_ms
    order by lane, at_ms, arrival limit most
  loop
    task_id := t.id; status := duewheel.status(t, now_ms); cursor := array[t.lane, t.at_ms, t.arrival];
    most := most - 1; bytes := bytes + octet_length(status);
    ends_page := most = 0 or bytes >= 8 << 20;
    return next;
    exit when ends_page;
  end loop;
end $$;


-- Looking at a whole queue. The client first calls duewheel.catch_up until it has no more to do.

create or replace function duewheel.catch_up(key bigint, out expired_ids bytea[], out transitions text[], out has_more boolean)
language plpgsql as $$
declare
  now_ms bigint := duewheel.now_us() / 1000;
begin
  select * into expired_ids, transitions from duewheel.expire_leases(key, 0, now_ms);
  perform duewheel.forget(key, 257, 0, now_ms);
  -- A done row whose time is up is simply not shown. A dead one may be hiding an earlier version.
  has_more := duewheel.forget(key, 258, 0, now_ms) is not null or cardinality(expired_ids) > 0;
end $$;

-- The lane and the times of the rows in a state. The lane 0 stands for all those up to 255.
create or replace function duewheel.range_of(state text, now_ms bigint, out first_lane int, out from_ms bigint, out to_ms bigint)
language sql immutable as $$
  select case state when 'leased' then 256 when 'done' then 257 when 'dead' then 258 else 0 end,
    case when state in ('waiting', 'done', 'dead') then now_ms + 1 else 0 end,
    case when state = 'due' then now_ms else 9223372036854775807 end
$$;

-- This reads every row of the queue, so the planner is left free to scan the table.
create or replace function duewheel.counts(key bigint) returns bigint[] language plpgsql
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
      count(*) filter (where lane = 258 and at_ms > now_ms)
    ] from duewheel.tasks where queue_key = key);
end $$;

-- Counts each state up to a limit. Beyond it the count is estimated from a sample of the table's pages.
create or replace function duewheel.stats(
  key bigint, out counts bigint[], out estimated boolean, out paused boolean, out copying boolean,
  out lag_ms bigint, out next_due_ms bigint
) language plpgsql as $$
declare
  most constant int := 10000;
  sampled_bytes constant int := 16 << 20;
  now_ms bigint := duewheel.now_us() / 1000;
  lanes smallint[];
  share float;
  sample bigint[];
begin
  with recursive firsts as (
    select (-1)::smallint as lane, null::bigint as at_ms
    union all
    select t.* from firsts, lateral (
      select lane, at_ms from duewheel.tasks where queue_key = key and lane > firsts.lane order by lane, at_ms limit 1
    ) t
  )
  select array_agg(lane), now_ms - least(now_ms, min(at_ms) filter (where lane < 256)) into lanes, lag_ms
  from firsts where lane >= 0;
  lag_ms := greatest(lag_ms, now_ms - (select next_ms from duewheel.schedules where ~queue_key = ~key order by next_ms limit 1));

  select min(at_ms) into next_due_ms from unnest(lanes) used, lateral (
    select at_ms from duewheel.tasks where queue_key = key and lane = used and at_ms > now_ms order by at_ms limit 1
  ) t where used < 256;

  counts := array(
    select (
      select count(*) from (
        select from unnest(lanes) used, lateral (
          select from duewheel.tasks where queue_key = key and lane = used and at_ms between from_ms and to_ms offset 0
        ) t where used between first_lane and greatest(first_lane, 255) limit most + 1
      ) counted
    )
    from unnest('{waiting,due,leased,done,dead}'::text[]) with ordinality states (name, place), duewheel.range_of(name, now_ms)
    order by place);

  estimated := false;
  if most < any (counts) then
    share := least(1, sampled_bytes::float / pg_relation_size('duewheel.tasks'));
    select array[
      count(*) filter (where lane < 256 and at_ms > now_ms), count(*) filter (where lane < 256 and at_ms <= now_ms),
      count(*) filter (where lane = 256), count(*) filter (where lane = 257 and at_ms > now_ms),
      count(*) filter (where lane = 258 and at_ms > now_ms)
    ] into sample from duewheel.tasks tablesample system (100 * share) repeatable (0) where queue_key = key;
    counts := array(
      select case when exact > most then greatest(exact, round(seen / share)) else exact end
      from unnest(counts, sample) with ordinality pairs (exact, seen, place) order by place);
    estimated := share < 1;
  end if;

  select coalesce(bool_or(is_paused), false), count(copy_marker) > 0 into paused, copying
  from duewheel.queues where queue_key = key;
end $$;

-- A page of the tasks in one state. A cursor is the lane, time and arrival of a page's last task.
-- The page ends early if its payloads are large.
create or replace function duewheel.list(key bigint, state_ text, after bigint[], most int)
returns table (task_id bytea, status text, cursor bigint[], ends_page boolean) language plpgsql as $$
declare
  now_ms bigint := duewheel.now_us() / 1000;
  first_lane int; from_ms bigint; to_ms bigint;
  t duewheel.tasks;
  bytes bigint := 0;
begin
  select * into first_lane, from_ms, to_ms from duewheel.range_of(state_, now_ms);
  after := greatest(after, array[first_lane, -1, -1]::bigint[]);
  for t in
    select * from duewheel.tasks
    where queue_key = key and (lane, at_ms, arrival) > (after[1], after[2], after[3])
      and lane <= greatest(first_lane, 255) and at_ms between from_ms and to_ms
    order by lane, at_ms, arrival limit most
  loop
    task_id := t.id; status := duewheel.status(t, now_ms); cursor := array[t.lane, t.at_ms, t.arrival];
    most := most - 1; bytes := bytes + octet_length(status);
    ends_page := most = 0 or bytes >= 1 << 20;
    return next;
    exit when ends_page;
  end loop;
end $$;

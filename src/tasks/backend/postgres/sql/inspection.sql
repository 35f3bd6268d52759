
-- Looking at a whole queue. The client first calls duewheel.catch_up until it has no more to do, or for
-- duewheel.stats only if that says so.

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

-- A row for each of the first tasks in these lanes and times.
create or replace function duewheel.in_lanes(key bigint, lanes smallint[], from_ms bigint, to_ms bigint, most int)
returns setof smallint language sql stable as $$
  select used from unnest(lanes) used, lateral (
    select from duewheel.tasks where queue_key = key and lane = used and at_ms between from_ms and to_ms offset 0
  ) t limit most
$$;

-- A row for each key, in order. It counts each state up to a limit. Beyond that the count is estimated from a
-- sample of the table's pages. `is_behind` says that duewheel.catch_up would change the counts.
create or replace function duewheel.stats(keys bigint[]) returns table (
  counts bigint[], estimated boolean, paused boolean, copying boolean, lag_ms bigint, next_due_ms bigint, is_behind boolean
) language plpgsql as $$
declare
  most constant int := 10000;
  sampled_bytes constant int := 16 << 20;
  share float := least(1, sampled_bytes::float / greatest(1, pg_relation_size('duewheel.tasks')));
  now_ms bigint := duewheel.now_us() / 1000;
begin
  return query
    with counted as materialized (
      select key, place, fronts.*, array[
        case when waiting_lanes is null then 0 else (select count(*) from duewheel.in_lanes(key, waiting_lanes, now_ms + 1, 9223372036854775807, most + 1)) end,
        case when oldest_ms <= now_ms then (select count(*) from duewheel.in_lanes(key, waiting_lanes, 0, now_ms, most + 1)) else 0 end
      ] || array(
        select case when other = any (lanes) then (
          select count(*) from (
            select from duewheel.tasks where queue_key = key and lane = other and at_ms > case other when 256 then 0 else now_ms end limit most + 1
          ) t) else 0 end
        from unnest('{256, 257, 258}'::smallint[]) other
      ) as exact,
      -- A queue with no worker has nobody else to free its done ids.
      case when has_lapsed_done then duewheel.forget(key, 257, 0, now_ms) end
      from unnest(keys) with ordinality given (key, place), lateral (
        select array_agg(lane) as lanes, array_agg(lane) filter (where lane < 256) as waiting_lanes,
          min(at_ms) filter (where lane < 256) as oldest_ms,
          bool_or(lane = 257 and at_ms <= now_ms) as has_lapsed_done, bool_or(lane in (256, 258) and at_ms <= now_ms) as has_lapsed
        from duewheel.lane_fronts(key)
      ) fronts
    ), sample as materialized (
      select queue_key, array[
        count(*) filter (where lane < 256 and at_ms > now_ms), count(*) filter (where lane < 256 and at_ms <= now_ms),
        count(*) filter (where lane = 256), count(*) filter (where lane = 257 and at_ms > now_ms),
        count(*) filter (where lane = 258 and at_ms > now_ms)
      ] as sampled from duewheel.tasks tablesample system (100 * share) repeatable (0)
      where queue_key = any (array(select key from counted where most < any (exact))) group by queue_key
    )
    select
      case when most < any (exact) then array(
        select (case when own > most then greatest(own, round(seen / share)) else own end)::bigint
        from unnest(exact, (select sampled from sample where queue_key = key)) with ordinality pairs (own, seen, state) order by state
      ) else exact end,
      most < any (exact) and share < 1, coalesce(q.paused, false), q.copying,
      now_ms - least(now_ms, oldest_ms, (select next_ms from duewheel.schedules where ~queue_key = ~key order by next_ms limit 1)),
      case when oldest_ms > now_ms then oldest_ms when exact[1] > 0 then (
        select min(at_ms) from unnest(waiting_lanes) used, lateral (
          select at_ms from duewheel.tasks where queue_key = key and lane = used and at_ms > now_ms order by at_ms limit 1
        ) t) end,
      coalesce(has_lapsed, false)
    from counted, lateral (
      select bool_or(is_paused) as paused, count(copy_marker) > 0 as copying from duewheel.queues where queue_key = key
    ) q order by place;
end $$;

-- The places of the first rows in a state that follow the cursor `after`, in order. It searches each lane within the
-- state's times, so it reads only what it gives. Only the done and the dead can come `latest_first`.
create or replace function duewheel.page(key bigint, state_ text, now_ms bigint, after bigint[], most int, latest_first boolean)
returns tid[] language plpgsql stable as $$
declare
  first_lane int; from_ms bigint; to_ms bigint;
  used smallint;
  start bigint[];
  places tid[] := '{}';
begin
  select * into first_lane, from_ms, to_ms from duewheel.range_of(state_, now_ms);
  if latest_first then
    start := coalesce(nullif(after[2:3], '{}'), array[to_ms, 0]);
    return array(
      select ctid from duewheel.tasks where queue_key = key and lane = first_lane and (at_ms, arrival) < (start[1], start[2]) and at_ms >= from_ms
      order by at_ms desc, arrival desc limit most);
  end if;
  for used in
    select first_lane where first_lane > 0 union all select lane from duewheel.lane_fronts(key, 255) where first_lane = 0
  loop
    continue when used < after[1];
    start := greatest(array[from_ms, -9223372036854775807], case when used = after[1] then after[2:3] end);
    places := places || array(
      select ctid from duewheel.tasks where queue_key = key and lane = used and (at_ms, arrival) > (start[1], start[2]) and at_ms <= to_ms
      order by at_ms, arrival limit most - cardinality(places));
    exit when cardinality(places) = most;
  end loop;
  return places;
end $$;

-- `filter_` is the group, the id's prefix and the error's text of a `Filter`, each null if it is not set.
create or replace function duewheel.matches(t duewheel.tasks, filter_ bytea[]) returns boolean language sql immutable as $$
  select (filter_[1] is null or t.group_name = filter_[1])
    and (filter_[2] is null or substr(t.id, 1, length(filter_[2])) = filter_[2])
    and (filter_[3] is null or position(filter_[3] in t.error) > 0)
$$;

-- A page of the tasks in one state, which ends early if its payloads are large. Its last row has no task. That says how
-- many were read, and unless they were all, the lane, time and arrival of the last as a cursor.
create or replace function duewheel.list(key bigint, state_ text, filter_ bytea[], after bigint[], most int)
returns table (task_id bytea, status text, cursor bigint[], scanned bigint) language plpgsql stable as $$
declare
  now_ms bigint := duewheel.now_us() / 1000;
  most_read int := case when coalesce(filter_[1], filter_[2], filter_[3]) is null then most else 4096 end;
  places tid[] := duewheel.page(key, state_, now_ms, after, most_read, state_ in ('done', 'dead'));
  last bigint;
  listed record;
  bytes bigint := 0;
begin
  for listed in
    select number, task from unnest(places) with ordinality given (place, number), lateral (
      select t as task from duewheel.tasks t where ctid = place and duewheel.matches(t, filter_) offset 0
    ) chosen
  loop
    task_id := (listed.task).id; status := duewheel.status(listed.task, now_ms);
    return next;
    most := most - 1; bytes := bytes + octet_length(status);
    last := case when most = 0 or bytes >= 1 << 20 then listed.number end;
    exit when last is not null;
  end loop;
  task_id := null; status := null; scanned := coalesce(last, cardinality(places));
  select array[lane, at_ms, arrival] into cursor from duewheel.tasks where ctid = places[coalesce(last, most_read)];
  return next;
end $$;

-- src/tasks/backend/backlogs.rs describes the method. The sample is the two ends of the order.
create or replace function duewheel.backlogs(key bigint) returns table (name bytea, due bigint) language plpgsql as $$
declare
  now_ms bigint := duewheel.now_us() / 1000;
begin
  return query
    select commonest.group_name, (
      select count(*) from duewheel.group_members m
      where m.queue_key = key and m.group_name = commonest.group_name and standing < 256 and due_ms <= now_ms
    ) from (
      select group_name from (
        (select group_name from duewheel.tasks where queue_key = key and lane = -1 and at_ms <= now_ms order by at_ms limit 125000)
        union all
        (select group_name from duewheel.tasks where queue_key = key and lane = -1 and at_ms <= now_ms order by at_ms desc limit 125000)
      ) sample group by group_name order by count(*) desc, group_name limit 10
    ) commonest;
end $$;

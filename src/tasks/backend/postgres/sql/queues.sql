-- Listing, pausing and forgetting queues.

-- Whether a pause or a copy stops claims.
create or replace function duewheel.is_stopped(key bigint) returns boolean language plpgsql as $$
begin
  return exists (select from duewheel.queues where queue_key = key and (is_paused or copy_marker is not null));
end $$;

create or replace function duewheel.queue_names() returns setof bytea language plpgsql as $$
begin
  return query
    with recursive with_tasks as (
      select ''::bytea as queue
      union all
      select t.* from with_tasks, lateral (
        select queue from duewheel.tasks where queue > with_tasks.queue order by queue limit 1
      ) t
    )
    select queue from with_tasks where queue <> '' union select queue from duewheel.queues;
end $$;

create or replace function duewheel.queue_info(key bigint, out listed boolean, out paused boolean, out marker text, out last_arrival bigint)
language plpgsql as $$
begin
  select count(*) > 0, coalesce(bool_or(is_paused), false), max(copy_marker) into listed, paused, marker
  from duewheel.queues where queue_key = key;
  listed := listed or exists (select from duewheel.tasks where queue_key = key);
  last_arrival := duewheel.catch_up_arrivals();
end $$;

-- `change` is a `QueueChange`: 'pause', 'resume', 'mark copy', 'end copy', 'rewound' or 'forget'.
create or replace function duewheel.change_queue(key bigint, queue_ bytea, change text, marker text, last_arrival bigint)
returns void language plpgsql as $$
begin
  if change = 'forget' and not exists (select from duewheel.tasks where queue_key = key)
    and not exists (select from duewheel.schedules where queue_key = key)
  then
    perform pg_advisory_xact_lock(key);
    delete from duewheel.queues where queue_key = key;
    delete from duewheel.claim_log where queue_key = key;
    -- A task that has come since must keep its alarm and its turn.
    delete from duewheel.group_alarms where queue_key = key and not exists (select from duewheel.group_members where queue_key = key);
    delete from duewheel.groups where queue_key = key and not exists (select from duewheel.group_members where queue_key = key);
    return;
  end if;
  update duewheel.queues set
    is_paused = change = 'pause' or is_paused and change not in ('resume', 'forget'),
    copy_marker = case when change in ('pause', 'resume', 'rewound') then copy_marker else marker end,
    scheduled_ms = case when change <> 'rewound' then scheduled_ms end
  where queue_key = key;
  if not found and change in ('pause', 'mark copy') then
    insert into duewheel.queues values (key, queue_, change = 'pause', marker);
  end if;
  if change = 'mark copy' and last_arrival >= nextval('duewheel.arrival') then
    perform setval('duewheel.arrival', greatest(last_arrival, nextval('duewheel.arrival')));
  end if;
  perform pg_notify('duewheel', key::text);
end $$;


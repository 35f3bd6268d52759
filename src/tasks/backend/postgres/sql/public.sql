
-- Calls in the user's own transaction, which do wait for locks. The client gives its `store`, so that a
-- transaction on another database is answered with 'other_store'.

create or replace function duewheel.run_waiting(c duewheel.call) returns text language plpgsql as $$
begin
  return (duewheel.run(c, true)).answer;
end $$;

-- Inserting comes first. That is the common case, and under REPEATABLE READ it also sees past the
-- snapshot, which might show a task that has gone since. It repeats duewheel.insert_new, because each
-- transaction pays to set up every function that it calls.
create or replace function duewheel.add_checked(
  queue_ bytea, id_ bytea, payload_ text, at_us bigint, after_us bigint, priority_ smallint, version_ numeric,
  on_duplicate text, remember_ms_ bigint, headers_ text, store text default null, group_ bytea default null
) returns text language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  now_us bigint := duewheel.now_us();
  due bigint := duewheel.due_ms(coalesce(at_us, now_us + after_us), now_us);
begin
  insert into duewheel.tasks
    (queue_key, queue, id, state, lane, at_ms, due_ms, arrival, written_by, attempts, fell_due, priority, version, payload, headers, group_name)
  select duewheel.queue_key(queue_), queue_, id_, 'waiting', duewheel.lane('waiting', priority_, group_), due, due, nextval('duewheel.arrival'),
    pg_current_xact_id(), 0, false, priority_, version_, payload_, headers_, group_
  where not exists (select from duewheel.queues where queue = queue_ and copy_marker is not null)
    and (store is null or store = duewheel.store_id())
  on conflict (queue, id) do nothing;
  if found then
    return 'new';
  elsif store <> duewheel.store_id() then
    return 'other_store';
  end if;
  return duewheel.run_waiting(row('add', queue_, id_, at_us, after_us, null, group_, payload_, priority_, version_,
    on_duplicate, remember_ms_, nextval('duewheel.arrival'), headers_));
end $$;

-- cancel, remove, postpone and reschedule.
create or replace function duewheel.change(store text, action text, queue bytea, id bytea, after_us bigint, payload text) returns text
language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  c duewheel.call;
begin
  if store <> duewheel.store_id() then
    return 'other_store';
  end if;
  c.action := action; c.queue := queue; c.id := id; c.after_us := after_us; c.payload := payload;
  return duewheel.run_waiting(c);
end $$;

create or replace function duewheel.remove_group(store text, queue bytea, group_name bytea) returns text language plpgsql as $$
begin
  if store <> duewheel.store_id() then
    return 'other_store';
  end if;
  return (duewheel.remove_members(queue, group_name, null)).answer;
end $$;

-- Raises an error if the lease is not in force, so that the caller's work cannot commit without it.
create or replace function duewheel.ack(queue_ bytea, id_ bytea, token_ bigint, store text default null) returns text language plpgsql as $$
declare
  t duewheel.tasks;
  now_ms bigint;
begin
  if store <> duewheel.store_id() then
    raise 'the transaction is not on the store''s database' using errcode = 'DW002';
  end if;
  select * into t from duewheel.tasks where queue = queue_ and id = id_ for update;
  now_ms := duewheel.now_us() / 1000;
  if not found or t.state <> 'leased' or t.token <> token_ or t.at_ms <= now_ms then
    raise 'the lease has expired or ended' using errcode = 'DW001';
  end if;
  t.ended_by := 'ack';
  perform duewheel.save(queue_, id_, duewheel.end_lease(t, 'ack', null, null, now_ms), now_ms);
  return 'yes';
end $$;

-- The public functions, for triggers and other languages.

create or replace function duewheel.require(is_so boolean, message text) returns void language plpgsql as $$
begin
  if is_so is not true then
    raise '%', message using errcode = 'invalid_parameter_value';
  end if;
end $$;

create or replace function duewheel.checked_name(name text, what text, most_bytes int) returns bytea language plpgsql as $$
begin
  perform duewheel.require(octet_length(name) between 1 and most_bytes, format('%s must be 1 to %s bytes', what, most_bytes));
  return convert_to(name, 'UTF8');
end $$;

create or replace function duewheel.unless_copying(answer text) returns text language plpgsql as $$
begin
  if answer = 'copying' then
    raise 'the queue takes no changes, since it is an unfinished copy' using errcode = 'object_in_use';
  end if;
  return answer;
end $$;

-- How deeply the arrays and objects of valid JSON are nested.
create or replace function duewheel.depth(payload text) returns bigint language sql immutable as $$
  select coalesce(max(depth), 0) from (
    select sum(case when bracket in ('[', '{') then 1 else -1 end) over (order by ordinality) as depth
    from unnest(string_to_array(
      regexp_replace(regexp_replace(payload, E'\\\\.', '', 'g'), '"[^"]*"|[^]["{}]+', '', 'g'), null
    )) with ordinality as brackets (bracket, ordinality)
  ) depths
$$;

-- Gives 'new', 'replaced', 'duplicate', 'already_running' or 'already_done'.
create or replace function duewheel.add(
  queue text, id text, payload text, delay interval default null, due timestamptz default null,
  priority int default 0, version numeric default 0, group_name text default null
) returns text language plpgsql set search_path = pg_catalog, pg_temp as $$
declare
  now timestamptz := clock_timestamp();
  furthest timestamptz := now + 36525 * interval '24 hours';
  default_remember_ms constant bigint := 3600000;
  group_ bytea;
begin
  perform duewheel.require(octet_length(payload) <= 1 << 20, 'the payload must be JSON of at most 1048576 bytes');
  perform payload::json;
  if octet_length(payload) - octet_length(translate(payload, '[{', '')) > 127 then
    perform duewheel.require(duewheel.depth(payload) <= 127, 'the payload is nested deeper than the limit of 127 levels');
  end if;
  perform duewheel.require(delay is null or due is null, 'give delay or due, not both');
  perform duewheel.require(delay is null or now + delay between now and furthest, 'a delay must be from 0 to 100 years');
  perform duewheel.require(due is null or due between 'epoch' and furthest, 'a due time must be from 1970 to 100 years ahead');
  perform duewheel.require(priority between 0 and 255, 'a priority must be from 0 to 255');
  perform duewheel.require(version between 0 and 18446744073709551615 and version = trunc(version),
    'a version must be a whole number from 0 to 18446744073709551615');
  if group_name is not null then
    group_ := duewheel.checked_name(group_name, 'a group''s name', 512);
    perform duewheel.require(not duewheel.is_schedule_group(group_), 'a group''s name must not start with U+FFFF and "schedule:"');
  end if;
  return duewheel.unless_copying(duewheel.add_checked(
    duewheel.checked_name(queue, 'a queue''s name', 128), duewheel.checked_name(id, 'an id', 512), payload,
    (date_part('epoch', due) * 1e6)::bigint, coalesce((date_part('epoch', now + delay - now) * 1e6)::bigint, 0),
    priority::smallint, trunc(version), 'keep_first', default_remember_ms, null, null, group_));
end $$;

create or replace function duewheel.add(
  queue text, id text, payload json, delay interval default null, due timestamptz default null,
  priority int default 0, version numeric default 0, group_name text default null
) returns text language sql set search_path = pg_catalog, pg_temp as $$
  select duewheel.add(queue, id, payload::text, delay, due, priority, version, group_name)
$$;

create or replace function duewheel.add(
  queue text, id text, payload jsonb, delay interval default null, due timestamptz default null,
  priority int default 0, version numeric default 0, group_name text default null
) returns text language sql set search_path = pg_catalog, pg_temp as $$
  select duewheel.add(queue, id, payload::text, delay, due, priority, version, group_name)
$$;

-- Gives 'cancelled', 'too_late' or 'not_found'.
create or replace function duewheel.cancel(queue text, id text) returns text language plpgsql
set search_path = pg_catalog, pg_temp as $$
begin
  return duewheel.unless_copying(duewheel.change(
    null, 'cancel', duewheel.checked_name(queue, 'a queue''s name', 128), duewheel.checked_name(id, 'an id', 512), null, null
  ));
end $$;

-- Pins the search path and the plans of the remaining entry points, for the length of each call.
-- Every query in them has one right plan, whatever the statistics say.
do $$
declare
  on_whole_queues constant name[] := '{work, look, release_claim, catch_up, stats, list, queue_names, queue_info, change_queue,
    bulk, clear, remove_from_group, export, import, read_schedules, write_schedules, backlogs, report_workers, worker_reports}';
  entry_point regprocedure;
begin
  for entry_point in
    select oid from pg_catalog.pg_proc where pronamespace = 'duewheel'::regnamespace
      and proname = any (on_whole_queues || '{run_calls, run_waiting, remove_group, ack}')
  loop
    execute pg_catalog.format('alter function %s set search_path = pg_catalog, pg_temp set jit = off
      set enable_seqscan = off set enable_bitmapscan = off set plan_cache_mode = force_generic_plan', entry_point);
  end loop;
  -- While a migration has the table locked, these must fail and not wait. Otherwise each would keep a
  -- connection after its client had given up, and a claim would then lease tasks to nobody.
  for entry_point in
    select oid from pg_catalog.pg_proc where pronamespace = 'duewheel'::regnamespace
      and proname = any (on_whole_queues || '{counts}')
  loop
    execute pg_catalog.format('alter function %s set lock_timeout = 200', entry_point);
  end loop;
end $$;

-- A function that an upgrade has added gets the owner and the callers that the earlier ones have. Each duewheel.add
-- gets those of the one from format 1, which had no group, and takes its place.
do $$
declare
  added record;
  callers text;
  replaced regprocedure;
begin
  for added in
    select own.oid::regprocedure as name, own.proowner as own_owner, model.proowner, model.proacl
    from pg_catalog.pg_proc own join pg_catalog.pg_proc model on model.pronamespace = own.pronamespace and case
      when own.proname = 'add' then model.proname = 'add' and model.pronargs < own.pronargs and model.proargtypes[2] = own.proargtypes[2]
      else model.proname = 'now_us' and own.proname not in ('cancel', 'add_without_group')
    end
    where own.pronamespace = 'duewheel'::regnamespace and (own.proowner <> model.proowner or own.proacl is distinct from model.proacl)
  loop
    if added.own_owner <> added.proowner then
      execute pg_catalog.format('alter function %s owner to %s', added.name, added.proowner::regrole);
    end if;
    select pg_catalog.string_agg(case grantee when 0 then 'public' else grantee::regrole::text end, ', ') into callers
    from pg_catalog.aclexplode(coalesce(added.proacl, pg_catalog.acldefault('f', added.proowner)));
    execute pg_catalog.format('revoke all on function %1$s from public; grant execute on function %1$s to %2$s', added.name, callers);
  end loop;

  for replaced in select oid from pg_catalog.pg_proc where pronamespace = 'duewheel'::regnamespace and proname = 'add' and pronargs = 7 loop
    begin
      execute pg_catalog.format('drop function %s', replaced);
    exception when dependent_objects_still_exist then
      -- A view, a rule or a `begin atomic` function of the user's is bound to it, and follows it.
      execute pg_catalog.format('alter function %s rename to add_without_group', replaced);
    end;
  end loop;
end $$;

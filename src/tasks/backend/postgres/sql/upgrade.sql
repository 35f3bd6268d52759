
-- Upgrades the tables from format 1. No row is rewritten, so their locks are held only briefly.
do $$
declare
  -- A restore of the schema alone leaves duewheel.format empty, and its columns then show the format.
  format int := coalesce((select max(version) from duewheel.format), (
    select 1 + count(*) from pg_catalog.pg_attribute where attrelid = 'duewheel.format'::regclass and attname = 'store_id'));
  own_lock_timeout text := pg_catalog.current_setting('lock_timeout');
begin
  if format = 2 then
    return;
  elsif format is distinct from 1 then
    raise 'the schema duewheel is in format %, which this release cannot upgrade', format;
  end if;
  -- This lock stops nobody's orders, and waiting this long for it makes autovacuum give way.
  set local lock_timeout = 2500;
  lock table duewheel.tasks, duewheel.queues in share update exclusive mode;
  -- Everyone else's statements wait behind these, so give up soon.
  set local lock_timeout = 400;
  lock table duewheel.tasks;
  set local lock_timeout = 100;
  lock table duewheel.queues, duewheel.format;
  alter type duewheel.job add attribute group_name bytea;
  alter type duewheel.call rename attribute error to detail;
  perform pg_catalog.set_config('lock_timeout', own_lock_timeout, true);

  alter table duewheel.tasks add expiries smallint not null default 0, add renewed_ms bigint,
    add group_name bytea, add claimed_ms bigint, add instance bytea, add failures bytea,
    add keeps_turn boolean not null default false;
  alter table duewheel.queues add scheduled_ms bigint, replica identity full;
  alter table duewheel.format add store_id uuid not null default pg_catalog.gen_random_uuid();
  drop function duewheel.keep_listed cascade;
  create index queues_being_copied on duewheel.queues (queue) where copy_marker is not null;
  -- An old instance that is still connected needs the first four for all but `add_in` and `ack_in`, and gets a clear error.
  -- The rest come back with other arguments or results.
  drop function duewheel.run_batch, duewheel.claim, duewheel.change, duewheel.decide_cancel,
    duewheel.stats, duewheel.wait_for_turn, duewheel.ack_plain, duewheel.find_heads, duewheel.insert_new,
    duewheel.add_checked, duewheel.ack, duewheel.lane, duewheel.transition, duewheel.list, duewheel.bulk;
  update duewheel.format set version = 2;
end $$;

insert into duewheel.format (version) select 2 where not exists (select from duewheel.format);

-- The functions have a version of their own, so that mending one needs no new format. Within a format, a later
-- version also serves every earlier release.
do $$ begin
  if pg_catalog.to_regprocedure('duewheel.functions_version()') is not null then
    if duewheel.functions_version() > 1 then
      raise 'the schema duewheel has the functions of a later release, which serve this one too';
    end if;
  end if;
end $$;
create or replace function duewheel.functions_version() returns int language sql immutable as 'select 1';

-- A copy of a database has the same random id, but usually another name.
create or replace function duewheel.store_id() returns text language plpgsql stable as $$
begin
  return pg_catalog.concat((select store_id from duewheel.format limit 1), '/', pg_catalog.current_database());
end $$;

-- Gives the latest arrival. A sequence that is a day behind the clock's microseconds is first moved up to them. So new
-- arrivals are above those of rows that were restored or replicated without it.
create or replace function duewheel.catch_up_arrivals() returns bigint language plpgsql security definer
set search_path = pg_catalog, pg_temp as $$
declare
  day_us constant bigint := 86400e6;
  -- It has its owner's rights, so it calls no other function of the schema.
  now_us bigint := date_part('epoch', clock_timestamp()) * 1e6;
begin
  if (select last_value from duewheel.arrival) < now_us - day_us then
    -- Two at once could move it back.
    perform pg_advisory_xact_lock('duewheel.arrival'::regclass::oid::int, 0);
    perform setval('duewheel.arrival', now_us) from duewheel.arrival where last_value < now_us - day_us;
  end if;
  return (select last_value from duewheel.arrival);
end $$;

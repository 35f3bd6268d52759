
-- The triggers on duewheel.tasks.

-- Keeps a queue listed once it is empty. Listing it here, and not at its first add, costs adds nothing.
create or replace function duewheel.keep_listed() returns trigger language plpgsql
set search_path = pg_catalog, pg_temp as $$
begin
  insert into duewheel.queues (queue_key, queue)
  select * from (select distinct queue_key, queue from deleted) d
  where not exists (select from duewheel.queues where queue_key = d.queue_key);
  return null;
end $$;

-- Only a task that is due within duewheel.near_ms needs a NOTIFY.
-- That matters because NOTIFY makes all the commits of a database take turns. The decision is made
-- at the commit, since a slow transaction may have brought the due time near. By then the rights of
-- a `security definer` caller have ended, so this calls nothing in the schema.
create or replace function duewheel.wake_consumers() returns trigger language plpgsql
set search_path = pg_catalog, pg_temp as $$
begin
  if new.at_ms < date_part('epoch', clock_timestamp()) * 1000 + 2000 then
    perform pg_notify('duewheel', new.queue_key::text);
  end if;
  return null;
end $$;

do $$ begin
  if exists (select from pg_catalog.pg_trigger where tgrelid = 'duewheel.tasks'::regclass and tgname = 'keep_listed') then
    return;
  end if;
  create trigger keep_listed after delete on duewheel.tasks referencing old table as deleted
  for each statement execute function duewheel.keep_listed();

  -- A task more than a minute ahead is spared even the trigger.
  create constraint trigger wake_consumers after insert or update on duewheel.tasks
  deferrable initially deferred for each row
  when (new.lane < 256 and new.at_ms < pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()) * 1000 + 60000)
  execute function duewheel.wake_consumers();
end $$;

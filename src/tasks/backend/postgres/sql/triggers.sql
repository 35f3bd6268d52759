
-- Announcing the tasks that are due soon. `listener.rs` reads the payloads.

-- Only a task that is due within duewheel.near_ms needs a NOTIFY. That matters because NOTIFY makes all the
-- commits of a database take turns. The decision is made at the commit, since a slow transaction may have brought
-- the due time near. By then the rights of a `security definer` caller have ended, so this calls nothing in the schema.
create or replace function duewheel.wake_consumers() returns trigger language plpgsql
set search_path = pg_catalog, pg_temp as $$
declare
  now_us bigint := date_part('epoch', clock_timestamp()) * 1e6;
  due_us bigint := case when new.at_ms * 1000 > now_us then new.at_ms * 1000 else 0 end;
  -- The queue and the time of this transaction's last announcement, which a batch need not repeat.
  announced bigint[] := nullif(current_setting('duewheel.announced', true), '');
begin
  if due_us < now_us + 2000000 and (announced[1] = new.queue_key and announced[2] <= due_us) is not true then
    perform set_config('duewheel.announced', array[new.queue_key, due_us]::text, true),
      pg_notify('duewheel', concat_ws(' ', new.queue_key, greatest(0, due_us - now_us), pg_current_xact_id()));
  end if;
  return null;
end $$;

do $$ begin
  if exists (select from pg_catalog.pg_trigger where tgrelid = 'duewheel.tasks'::regclass and tgname = 'wake_consumers') then
    return;
  end if;
  -- A task more than a minute ahead is spared even the trigger.
  create constraint trigger wake_consumers after insert or update on duewheel.tasks
  deferrable initially deferred for each row
  when (new.lane < 256 and new.at_ms < pg_catalog.date_part('epoch', pg_catalog.clock_timestamp()) * 1000 + 60000)
  execute function duewheel.wake_consumers();
end $$;


-- Calls on one id: loading its row, applying a rule, and saving the result.

-- Keeps a queue listed once it is empty. It is for whoever deletes or claims a task, so that it costs adds nothing.
create or replace function duewheel.keep_listed(key bigint, queue_ bytea) returns void language plpgsql as $$
begin
  insert into duewheel.queues (queue_key, queue) select key, queue_ where not exists (select from duewheel.queues where queue_key = key);
end $$;

-- The caller has locked the row. `t` holds copies of its large columns, so those that are unchanged are assigned to
-- themselves, which keeps them where they are stored.
create or replace function duewheel.save(queue_ bytea, id_ bytea, t duewheel.tasks, now_ms bigint)
returns void language plpgsql as $$
begin
  if t.state in ('done', 'dead') and t.at_ms <= now_ms then
    t := duewheel.fall_back(t, now_ms);
  end if;
  if t.state is null then
    delete from duewheel.tasks where queue = queue_ and id = id_;
    perform duewheel.keep_listed(duewheel.queue_key(queue_), queue_);
    return;
  end if;
  update duewheel.tasks set
    lane = duewheel.lane(t.state, t.priority, t.group_name), group_name = t.group_name, keeps_turn = t.keeps_turn,
    at_ms = case t.state when 'waiting' then t.due_ms else t.at_ms end,
    written_by = case when t.state in ('waiting', 'leased') then pg_current_xact_id() end,
    changed_us = case when t.state = 'leased' and successor is not distinct from t.successor then changed_us else duewheel.now_us() end,
    state = t.state, version = t.version, priority = t.priority, due_ms = t.due_ms, arrival = t.arrival,
    attempts = t.attempts, fell_due = t.fell_due,
    payload = case when payload = t.payload then payload else t.payload end,
    headers = case when headers = t.headers then headers else t.headers end,
    error = case when error = t.error then error else t.error end,
    failures = case when failures = t.failures then failures else t.failures end,
    claimed_ms = case when t.state = 'leased' then claimed_ms end, instance = case when t.state = 'leased' then instance end,
    successor = case when successor is not distinct from t.successor then successor else t.successor end,
    expiries = t.expiries, renewed_ms = case when t.state = 'leased' then t.renewed_ms end,
    token = t.token, ended_by = t.ended_by, ended_ms = case when t.state in ('done', 'dead') then t.ended_ms end,
    earlier = t.earlier, earlier_ended_ms = t.earlier_ended_ms, earlier_forget_ms = t.earlier_forget_ms
  where queue = queue_ and id = id_;
end $$;

-- Adds a task if its id has no row. It waits for a transaction that is writing that id, or gives null unless
-- it `may_wait`.
create or replace function duewheel.insert_new(c duewheel.call, may_wait boolean) returns boolean language plpgsql as $$
declare
  now_us bigint := duewheel.now_us();
  time_us bigint := coalesce(c.at_us, now_us + c.after_us);
  due bigint := duewheel.due_ms(time_us, now_us);
  key bigint := duewheel.queue_key(c.queue);
begin
  insert into duewheel.tasks
    (queue_key, queue, id, state, lane, at_ms, due_ms, arrival, written_by, attempts, fell_due, priority, version, payload, headers, group_name)
  values (
    key, c.queue, c.id, 'waiting', duewheel.lane('waiting', c.priority, c.detail), due, due, c.arrival,
    pg_current_xact_id(), 0, false, c.priority, c.version, c.payload, c.headers, c.detail)
  on conflict (queue, id) do nothing;
  return found;
exception when lock_not_available then
  if may_wait then
    raise;
  end if;
  return null;
end $$;

create or replace function duewheel.is_copying(queues_ bytea[]) returns boolean language plpgsql stable as $$
begin
  return exists (select from duewheel.queues where queue = any (queues_) and copy_marker is not null);
end $$;

-- Whether the id's row is still the version that the transaction `maker` wrote, or is still missing if that is null.
-- It waits for a transaction that is changing or adding the row, or gives null unless it `may_wait`. It fails if the
-- caller's snapshot hides such a change.
--
-- In a user's transaction it leaves no lock. The commit has then written WAL all the same, so it waits for a
-- synchronous standby, which may not have the row yet.
create or replace function duewheel.is_current(c duewheel.call, maker xid, may_wait boolean) returns boolean language plpgsql as $$
declare
  is_so boolean;
begin
  if maker is not null and not may_wait then
    return (select xmin = maker from duewheel.tasks where queue = c.queue and id = c.id for share skip locked);
  end if;
  begin
    if maker is null then
      insert into duewheel.tasks (queue_key, queue, id, state, lane, at_ms, due_ms, arrival, attempts, fell_due, priority, version)
      values (0, c.queue, c.id, 'done', 257, 0, 0, 0, 0, true, 0, 0) on conflict (queue, id) do nothing;
      is_so := found;
    else
      is_so := coalesce((select xmin = maker from duewheel.tasks where queue = c.queue and id = c.id for share), false);
    end if;
    -- Undoes the block, and with it the insert or the lock.
    raise sqlstate 'DW000';
  exception
    when sqlstate 'DW000' then return is_so;
    when lock_not_available then
      if may_wait then
        raise;
      end if;
      return null;
  end;
end $$;

-- Makes any one call. It first decides without a lock. It then locks the row and decides again, if the call changes it,
-- or else makes sure that the answer stands. Unless `may_wait`, it answers 'busy' if another transaction has the row.
-- `transitions` are separated by spaces.
create or replace function duewheel.run(c duewheel.call, may_wait boolean, out answer text, out transitions text)
language plpgsql as $$
declare
  seen record;
  t duewheel.tasks;
  decision duewheel.decision;
  now_us bigint;
  is_locked boolean := false;
  is_so boolean;
begin
  if c.token is null and c.action <> 'status' and duewheel.is_copying(array[c.queue]) then
    answer := 'copying';
    return;
  end if;
  loop
    if not is_locked then
      select tasks as task, xmin as maker into seen from duewheel.tasks where queue = c.queue and id = c.id;
      t := seen.task;
    elsif may_wait then
      select * into t from duewheel.tasks where queue = c.queue and id = c.id for update;
    else
      select * into t from duewheel.tasks where queue = c.queue and id = c.id for update skip locked;
      if not found then
        answer := 'busy';
        return;
      end if;
    end if;

    if t.state is null and c.action = 'add' then
      is_so := duewheel.insert_new(c, may_wait);
      answer := case when is_so then 'new' else 'busy' end;
      exit when is_so is not false;
      is_locked := false;
      continue;
    end if;
    now_us := duewheel.now_us();
    decision := duewheel.decide(t, c, now_us);
    answer := decision.answer;

    if decision.is_changed and is_locked then
      perform duewheel.save(c.queue, c.id, decision.task, now_us / 1000);
      transitions := concat_ws(' ',
        case when t.state = 'leased' and t.at_ms <= now_us / 1000 then 'expired ' || duewheel.transition(t, 'expire') end,
        decision.transition);
      return;
    elsif decision.is_changed or may_wait and answer = 'duplicate' and not is_locked then
      -- A duplicate holds the waiting task, so that the task sees all that its transaction does. With a shared lock, two
      -- that went on to change the task would deadlock.
      is_locked := true;
    elsif is_locked and t.state is null then
      is_locked := false;
    else
      -- A look promises nothing of what follows, and after 'kept' the client asks again.
      exit when is_locked or c.action in ('status', 'holds') or answer like 'kept %';
      is_so := duewheel.is_current(c, seen.maker, may_wait);
      answer := case when is_so then answer else 'busy' end;
      exit when is_so is not false;
    end if;
  end loop;
end $$;

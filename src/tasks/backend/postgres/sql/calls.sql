
-- Calls on one id: loading its row, applying a rule, and saving the result.

-- The caller has locked the row.
create or replace function duewheel.save(queue_ bytea, id_ bytea, t duewheel.tasks, now_ms bigint)
returns void language plpgsql as $$
begin
  if t.state in ('done', 'dead') and t.at_ms <= now_ms then
    t := duewheel.fall_back(t, now_ms);
  end if;
  if t.state is null then
    delete from duewheel.tasks where queue = queue_ and id = id_;
    return;
  end if;
  update duewheel.tasks set
    lane = duewheel.lane(t.state, t.priority),
    at_ms = case t.state when 'waiting' then t.due_ms else t.at_ms end,
    written_by = case when t.state in ('waiting', 'leased') then pg_current_xact_id() end,
    changed_us = case when t.state = 'leased' and successor is not distinct from t.successor then changed_us else duewheel.now_us() end,
    state = t.state, version = t.version, priority = t.priority, due_ms = t.due_ms, arrival = t.arrival,
    attempts = t.attempts, fell_due = t.fell_due, payload = t.payload, headers = t.headers, error = t.error,
    expiries = t.expiries, renewed_ms = case when t.state = 'leased' then t.renewed_ms end,
    token = t.token, ended_by = t.ended_by, ended_ms = case when t.state in ('done', 'dead') then t.ended_ms end,
    successor = t.successor, earlier = t.earlier, earlier_ended_ms = t.earlier_ended_ms, earlier_forget_ms = t.earlier_forget_ms
  where queue = queue_ and id = id_;
end $$;

-- Adds a task if its id has no row. It waits for a transaction that is writing that id.
create or replace function duewheel.insert_new(c duewheel.call) returns boolean language plpgsql as $$
declare
  now_us bigint := duewheel.now_us();
  time_us bigint := coalesce(c.at_us, now_us + c.after_us);
  due bigint := duewheel.due_ms(time_us, now_us);
  key bigint := duewheel.queue_key(c.queue);
begin
  insert into duewheel.tasks
    (queue_key, queue, id, state, lane, at_ms, due_ms, arrival, written_by, attempts, fell_due, priority, version, payload, headers)
  values
    (key, c.queue, c.id, 'waiting', 255 - c.priority, due, due, c.arrival, pg_current_xact_id(), 0, false, c.priority, c.version, c.payload, c.headers)
  on conflict (queue, id) do nothing;
  return found;
end $$;

create or replace function duewheel.is_copying(queues_ bytea[]) returns boolean language plpgsql stable as $$
begin
  return exists (select from duewheel.queues where queue = any (queues_) and copy_marker is not null);
end $$;

-- Makes any one call. It first decides without a lock, so that a call which changes nothing, such as
-- a duplicate add, neither waits nor holds anyone up. Unless `may_wait`, it answers 'busy' if the
-- row is locked. `transitions` are separated by spaces.
create or replace function duewheel.run(c duewheel.call, may_wait boolean, out answer text, out transitions text)
language plpgsql as $$
declare
  t duewheel.tasks;
  decision duewheel.decision;
  now_us bigint;
  is_locked boolean := false;
begin
  if c.token is null and c.action <> 'status' and duewheel.is_copying(array[c.queue]) then
    answer := 'copying';
    return;
  end if;
  loop
    if not is_locked then
      select * into t from duewheel.tasks where queue = c.queue and id = c.id;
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
      answer := 'new';
      exit when duewheel.insert_new(c);
      is_locked := false;
      continue;
    end if;
    now_us := duewheel.now_us();
    decision := duewheel.decide(t, c, now_us);
    answer := decision.answer;
    exit when not decision.is_changed;

    if is_locked then
      perform duewheel.save(c.queue, c.id, decision.task, now_us / 1000);
      transitions := concat_ws(' ',
        case when t.state = 'leased' and t.at_ms <= now_us / 1000 then 'expired ' || duewheel.transition(t, 'expire') end,
        decision.transition);
      return;
    end if;
    is_locked := true;
  end loop;
end $$;

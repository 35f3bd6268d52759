
-- What the client does for its workers: a round of results and claims, and a look at the idle queues.

-- Makes the calls, as duewheel.run_calls does, and then the claims, so that they share a commit. `claims` is a
-- JSON array of the arguments of duewheel.claim. It gives a row for each, and the first also has the calls' answers.
create or replace function duewheel.work(
  actions text[], queues bytea[], call_ids bytea[], at_us bigint[], after_us bigint[], tokens bigint[], details bytea[],
  call_payloads text[], call_priorities smallint[], call_versions bigint[], on_duplicate text[], remember_ms bigint[],
  headers text[], call_places tid[], claims text
) returns table (
  answers text[], answer_transitions text[],
  snapshot text, bookmark bigint[], now_ms bigint, more_to_forget_from_ms bigint, stopped text, wait_us bigint,
  expired_ids bytea[], transitions text[],
  ids bytea[], payloads text[], versions text[], priorities smallint[], attempts_ int[],
  dues_ms bigint[], suspects boolean[], headers_ text[], group_names bytea[], places tid[]
) language plpgsql as $$
declare
  answered record;
begin
  if cardinality(actions) > 0 then
    answered := duewheel.run_calls(
      actions, queues, call_ids, at_us, after_us, tokens, details, call_payloads, call_priorities, call_versions,
      on_duplicate, remember_ms, headers, call_places);
    answers := answered.answers; answer_transitions := answered.answer_transitions;
  end if;
  return query
    select case when c.ordinality = 1 then answers end, case when c.ordinality = 1 then answer_transitions end, claimed.*
    from rows from (json_to_recordset(claims::json) as (
      key bigint, tokens bigint[], lease_ms bigint, max_attempts int, remember_ms bigint, keep_dead_ms bigint, on_suspect text,
      snapshot text, bookmark bigint[], forget_from_ms bigint, schedule_floor_ms bigint, stop_for_schedules boolean,
      rate bigint, window_us bigint, caller bigint, has_rivals boolean, greets boolean, groups duewheel.group_policy, instance bytea
    )) with ordinality c, duewheel.claim(
      c.key, c.tokens, c.lease_ms, c.max_attempts, c.remember_ms, c.keep_dead_ms, c.on_suspect,
      c.snapshot, c.bookmark, c.forget_from_ms, c.schedule_floor_ms, c.stop_for_schedules, c.rate, c.window_us,
      c.caller, c.has_rivals, c.greets, c.groups, c.instance
    ) claimed;
end $$;

-- The places of the queues for which a claim has something near to do, and of those that were slow to look at.
-- Any lease counts, as does any group's record of its rate, since only a claim can tell whether it is from a clock that has been set back.
create or replace function duewheel.look(keys bigint[]) returns table (place bigint, is_near boolean, took_us bigint)
language plpgsql as $$
declare
  slow_us constant int := 10000;
  start_us bigint := duewheel.now_us();
  now_ms bigint := start_us / 1000;
  horizon_ms bigint := now_ms + duewheel.near_ms();
begin
  return query
    with looked as materialized (
      select given.place, coalesce(
        tasks.has_upkeep or (
          least(tasks.first_ms, groups.alarm_ms, schedule.next_ms) < horizon_ms or groups.has_turn or schedule.next_ms is not null and exists (
            select from duewheel.queues where queue_key = key and duewheel.is_set_back(scheduled_ms, now_ms) offset 0)
        ) is true and not duewheel.is_stopped(key), false) as is_near, duewheel.now_us() as end_us
      from unnest(keys) with ordinality given (key, place), lateral (
        select min(at_ms) filter (where lane between 0 and 255) as first_ms, bool_or(lane = 256 or lane > 256 and at_ms <= now_ms) as has_upkeep
        from duewheel.lane_fronts(key)
      ) tasks, duewheel.group_outlook(key, 0) groups left join lateral (
        select next_ms from duewheel.schedules where ~queue_key = ~key order by next_ms limit 1
      ) schedule on true
    )
    select * from (select l.place, l.is_near, end_us - lag(end_us, 1, start_us) over () as took_us from looked l) timed
    where timed.is_near or timed.took_us > slow_us;
end $$;


-- A claim's share of groups: steps 2 and 3 in src/tasks/model/group.rs.

-- Merges the groups' turns with `free`, which are the first due rows that have no group, locked and in order. It gives
-- what duewheel.take does, and has served the groups whose tasks it gives. The caller must lease them all.
--
-- A served group goes behind all that is due at its priority. So a pass can take many turns before it serves their groups
-- together, and ends early only where a new turn might come first.
create or replace function duewheel.take_turns(
  key bigint, free tid[], free_suspects boolean[], most int, max_attempts_ int, on_suspect text, policy duewheel.group_policy, now_us bigint,
  out places tid[], out suspects boolean[], out stopped text
) language plpgsql as $$
declare
  most_lapsed constant int := 1024;
  now_ms bigint := now_us / 1000;
  free_ranks duewheel.head[];
  free_sizes int[];
  next_free int := 1;
  -- The last turn that was passed over, and the one after which the next pass starts.
  passed duewheel.groups;
  after duewheel.groups;
  offer record;
  served bytea[];
  served_lane smallint;
  members tid[];
  lapsed bytea[];
  all_lapsed int := 0;
  bytes bigint := 0;
begin
  select array_agg(rank order by position), array_agg(size order by position) into free_ranks, free_sizes
  from unnest(free) with ordinality given (place, position), lateral (
    select row(lane, at_ms, arrival)::duewheel.head as rank, octet_length(payload) as size from duewheel.tasks where ctid = place offset 0
  ) t;
  places := '{}'; suspects := '{}';
  passed.turn_lane := -1; after := passed;

  while cardinality(places) < most and stopped is null loop
    served := '{}'; served_lane := null; members := '{}'; lapsed := '{}';
    for offer in
      select first.lane, first.name, stored, kept, member, task.*, new_lane,
        (new_lane, (looked).turn_ms, (looked).turn_arrival) = (first.lane, first.at_ms, first.arrival) as stands
      from (
        select *, null::bytea as name, null::duewheel.groups as stored from unnest(free_ranks[next_free:])
        union all (
          select turn_lane, turn_ms, turn_arrival, name, g from duewheel.groups g
          where ~queue_key = ~key and turn_lane is not null
            and (turn_lane, turn_ms, turn_arrival, name) > (after.turn_lane, after.turn_ms, after.turn_arrival, after.name)
          order by turn_lane, turn_ms, turn_arrival, name limit most - cardinality(places))
        order by lane, at_ms, arrival, name nulls first limit most - cardinality(places)
      ) first
      left join lateral (
        select kept, member, id, rank, duewheel.with_turn(stored, is_active, rank, duewheel.policy_of(policy, first.name), now_ms, 0) as looked
        from duewheel.next_in_group(key, first.name, (duewheel.policy_of(policy, first.name)).concurrency, now_ms)
        where first.name is not null offset 0
      ) next on true
      cross join lateral (select (looked).turn_lane as new_lane) turn
      left join lateral (
        -- `=` on the id would let the planner choose the other index.
        select ctid as seen, xmin as maker from duewheel.tasks
        where queue_key = key and lane = -1 and at_ms = (rank).at_ms and arrival = (rank).arrival and id is not distinct from next.id offset 0
      ) visible on true
      left join lateral (
        -- While the row is as the snapshot has it, so is its member.
        select ctid as place, octet_length(payload) as size, duewheel.is_suspect(expiries, attempts, max_attempts_) as is_suspect
        from duewheel.tasks where ctid = seen and xmin = maker for update skip locked
      ) task on true
      order by first.lane, first.at_ms, first.arrival, first.name nulls first
    loop
      exit when offer.lane > served_lane and policy.concurrency > 1;
      if offer.name is null then
        offer.place := free[next_free]; offer.size := free_sizes[next_free]; offer.is_suspect := free_suspects[next_free];
        next_free := next_free + 1;
      elsif offer.stands is not true then
        lapsed := lapsed || offer.name;
        continue when offer.new_lane is null;
        after := passed;
        exit;
      elsif offer.place is null or offer.is_suspect and on_suspect = 'pass' then
        passed := offer.stored; after := passed;
        continue;
      end if;

      stopped := case when bytes >= duewheel.most_claim_bytes() then 'again' when offer.is_suspect and on_suspect = 'stop' then 'suspect' end;
      exit when stopped is not null;
      places := places || offer.place; suspects := suspects || offer.is_suspect; bytes := bytes + offer.size;
      continue when offer.name is null;
      served := served || offer.name; served_lane := coalesce(served_lane, offer.lane); members := members || offer.member;
      -- The next of the tasks that keep their turns may have a higher priority.
      if offer.kept > 1 then
        after := passed;
        exit;
      end if;
      after := offer.stored;
    end loop;
    exit when not found;

    if cardinality(served) > 0 then
      update duewheel.group_members set standing = 256 where ctid = any (members);
      perform duewheel.look_at_groups(key, served, true, policy, now_us);
    end if;
    if cardinality(lapsed) > 0 then
      perform duewheel.look_at_groups(key, lapsed, false, policy, now_us);
      all_lapsed := all_lapsed + cardinality(lapsed);
      stopped := coalesce(stopped, case when all_lapsed >= most_lapsed then 'again' end);
    end if;
  end loop;
end $$;

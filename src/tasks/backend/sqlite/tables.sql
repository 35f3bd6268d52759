-- duewheel's tables, format 3. Times are milliseconds since 1970.

CREATE TABLE duewheel_format (version INTEGER NOT NULL);
INSERT INTO duewheel_format VALUES (3);

-- One row for each queue that is listed.
CREATE TABLE duewheel_queues (
  number INTEGER PRIMARY KEY,
  name TEXT NOT NULL UNIQUE,
  paused INTEGER NOT NULL DEFAULT 0,
  copy_marker TEXT,                         -- while a copy into it is unfinished
  scheduled_ms INTEGER NOT NULL DEFAULT 0,  -- the latest time from which a schedule was worked out
  revision INTEGER NOT NULL,                -- counts up with each change, and gives the arrivals
  counted_ms INTEGER NOT NULL DEFAULT 0,    -- the time at which the counts tell due from waiting, and lapsed from done
  waiting INTEGER NOT NULL DEFAULT 0,
  due INTEGER NOT NULL DEFAULT 0,
  leased INTEGER NOT NULL DEFAULT 0,
  done INTEGER NOT NULL DEFAULT 0,
  lapsed INTEGER NOT NULL DEFAULT 0,
  dead INTEGER NOT NULL DEFAULT 0
);

-- One row for each id.
CREATE TABLE duewheel_tasks (
  row INTEGER PRIMARY KEY,
  queue INTEGER NOT NULL,
  id TEXT NOT NULL,
  lane INTEGER NOT NULL,      -- 255 - priority if waiting, 256 if leased, 257 done, 258 dead. Waiting in a group: -1 - priority,
                              -- or -257 if it keeps its turn
  at_ms INTEGER NOT NULL,     -- when it is due, its lease ends, or it is forgotten. For never: 2^62 + when it ended
  arrival INTEGER NOT NULL,
  revision INTEGER NOT NULL,  -- the queue's, when anything but a renewal last changed it
  details TEXT NOT NULL,      -- a JSON object with the rest
  payload TEXT,               -- null if it is done, or in duewheel_parts
  checksum INTEGER NOT NULL,
  group_name TEXT
);
CREATE UNIQUE INDEX duewheel_tasks_by_id ON duewheel_tasks (queue, id);
CREATE INDEX duewheel_tasks_in_order ON duewheel_tasks (queue, lane, at_ms, arrival);
CREATE INDEX duewheel_tasks_by_group ON duewheel_tasks (queue, group_name, lane, at_ms, arrival) WHERE group_name IS NOT NULL;

-- One row for each group that is not idle. src/tasks/model/group.rs describes it.
CREATE TABLE duewheel_groups (
  queue INTEGER NOT NULL,
  name TEXT NOT NULL,
  alarm_ms INTEGER,
  reopens_ms INTEGER,
  turn_lane INTEGER,          -- 255 - priority
  turn_ms INTEGER,
  turn_arrival INTEGER,
  served INTEGER NOT NULL DEFAULT 0,
  counted_until_ms TEXT,      -- a JSON array
  PRIMARY KEY (queue, name)
) WITHOUT ROWID;
CREATE INDEX duewheel_groups_by_alarm ON duewheel_groups (queue, alarm_ms) WHERE alarm_ms IS NOT NULL;
CREATE INDEX duewheel_groups_by_reopening ON duewheel_groups (queue, reopens_ms) WHERE reopens_ms IS NOT NULL;
CREATE INDEX duewheel_groups_by_turn ON duewheel_groups (queue, turn_lane, turn_ms, turn_arrival) WHERE turn_lane IS NOT NULL;

-- Large payloads, in consecutive parts. These fill their pages, and a change to the task does not write them again.
CREATE TABLE duewheel_parts (part INTEGER PRIMARY KEY, bytes BLOB NOT NULL);

CREATE TABLE duewheel_schedules (
  queue INTEGER NOT NULL,
  name TEXT NOT NULL,
  revision INTEGER NOT NULL,
  next_ms INTEGER NOT NULL,
  last_ms INTEGER,
  definition TEXT NOT NULL,
  checksum INTEGER NOT NULL
);
CREATE UNIQUE INDEX duewheel_schedules_by_name ON duewheel_schedules (queue, name);
CREATE INDEX duewheel_schedules_by_time ON duewheel_schedules (queue, next_ms, name);

-- One row for each call that claimed tasks under a rate limit.
CREATE TABLE duewheel_claim_log (
  queue INTEGER NOT NULL,
  at_us INTEGER NOT NULL,
  total INTEGER NOT NULL,
  total_before INTEGER NOT NULL,
  largest_count INTEGER NOT NULL,
  longest_window_us INTEGER NOT NULL,
  place INTEGER NOT NULL,     -- counts the queue's rows
  PRIMARY KEY (queue, at_us, total)
) WITHOUT ROWID;

-- One row for each `Store` that is running workers.
CREATE TABLE duewheel_workers (reporter INTEGER PRIMARY KEY, seen_ms INTEGER NOT NULL, report TEXT NOT NULL);

-- Always empty. A stale acknowledgement inserts a row whose reference fails, so its transaction cannot commit.
CREATE TABLE duewheel_lost_leases (
  number INTEGER PRIMARY KEY,
  missing INTEGER NOT NULL REFERENCES duewheel_lost_leases DEFERRABLE INITIALLY DEFERRED
);

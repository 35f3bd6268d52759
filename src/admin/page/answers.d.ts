// The shapes of the API's answers, for the type checker. This file is not served.

type State = "waiting" | "due" | "leased" | "done" | "dead";
type Filter = { group?: string; id_prefix?: string; error_contains?: string };
type Unreachable = { unreachable?: { kind: string; message: string }[] };

interface Stats {
  name: string;
  error?: undefined;
  counts: Record<State, number>;
  estimated: boolean;
  paused: boolean;
  copying: boolean;
  lag_ms: number;
  next_due_ms: number | null;
  workers: number | null;
}

type ListedQueue = Stats | { name: string; error: { message: string } };

interface WorkerStatus {
  instance: string;
  concurrency: number;
  running: number;
  last_seen_ms: number;
}

interface Task {
  id: string;
  group: string | null;
  state: State;
  version: string | number;
  priority: number;
  due_ms: number;
  remaining_ms: number;
  attempts: number;
  payload: string;
  headers: Record<string, string>;
  last_error: string | null;
  failures: { attempt: number; at_ms: number; instance: string; error: string }[];
  instance: string | null;
  started_ms: number | null;
  leased_until_ms: number | null;
  ended_ms: number | null;
  successor: { version: string | number; due_ms: number; payload: string } | null;
}

interface Schedule {
  name: string;
  every_ms: number | null;
  cron: string | null;
  zone: string | null;
  paused: boolean;
  next_ms: number | null;
  last_ms: number | null;
}

interface Progress {
  count: number;
  scanned: number;
  next: string | null;
}

/** The answer of each `GET`. */
interface Reads {
  access: { allows_changes: boolean };
  stats: { now_ms: number; queues: ListedQueue[] } & Unreachable;
  workers: { now_ms: number; workers: WorkerStatus[] };
  backlogs: { now_ms: number; groups: { group: string; due: number }[] };
  tasks: { tasks: Task[]; next: string | null; scanned: number };
  count: Progress & { as_counted: string };
  task: Task;
  find: { tasks: (Task & { queue: string })[] } & Unreachable;
  schedules: { schedules: Schedule[]; next: string | null };
}

// The parts of the API's objects that the dashboard reads. `/openapi.json` has them whole.

export interface Page<T> {
  items: T[];
  next_cursor?: string;
  /** The dashboard's own: what to say of a page that a search has not filled yet. */
  unfinished?: string;
}

export interface CallPage extends Page<Call> {
  complete: boolean;
  searched_to?: string;
  lines?: Record<string, string>;
}

export interface History {
  step_seconds: number;
  total: Period;
  items: Period[];
}

export interface Period {
  time: string;
  seconds: number;
  calls: number;
  error: number;
  timeout: number;
  lost: number;
  cancelled: number;
  p50_us?: number;
  p95_us?: number;
  p99_us?: number;
  mean_queue_us?: number;
  mean_startup_us?: number;
  mean_run_us?: number;
}

export interface App {
  id: string;
  name: string;
  config?: Record<string, string>;
  secret_names?: string[];
  has_invoke_key?: boolean;
  syslog_url?: string;
  notify?: string;
  updated_at: string;
}

export interface Revision {
  revision: number;
  image?: string;
  image_id?: string;
  environment?: string;
  package?: string;
  handler?: string;
  memory: number;
  cpus: number;
  timeout: number;
  idle_timeout: number;
  standby: number;
  min_containers: number;
  max_containers: number;
  concurrency: number;
  protocol: string;
  port: number;
  command: string[];
  volumes: { name: string; path: string; read_only?: boolean }[];
  sandbox: string;
  sleep: boolean;
  freeze: boolean;
  config?: Record<string, string>;
  restored_from?: number;
  created_by?: string;
  commit?: string;
  created_at: string;
}

export interface Canary {
  state: string;
  revision: number;
  stable_revision: number;
  percent: number;
  steps: number[];
  step_seconds?: number;
  max_error_percent?: number;
  min_calls: number;
  started_at: string;
  step_started_at: string;
  ended_at?: string;
  reason?: string;
  failed_call_id?: string;
  calls?: number;
  failures?: number;
}

export interface Fn extends Revision {
  canary?: Canary;
  id: string;
  app_id: string;
  name: string;
  private?: boolean;
  secret_names?: string[];
  updated_at: string;
}

/** How `/openapi.json` describes one of a function's settings. */
export interface Setting {
  description?: string;
  default?: unknown;
  "x-unit"?: string;
}

export interface Trigger {
  name: string;
  type: string;
  source: string;
  methods?: string[];
  host?: string;
  auth?: string;
  users?: string[];
  rate_limit?: string;
  async?: boolean;
  time_zone?: string;
  filter?: string[];
  retries?: number;
  revision?: number;
  split?: { revision?: number; weight: number }[];
  status?: { next_run?: string; error?: string };
}

export interface Call {
  id: string;
  fn_id: string;
  revision: number;
  type: string;
  status: string;
  error?: string;
  method?: string;
  path?: string;
  http_status?: number;
  caller_fn_id?: string;
  caller_call_id?: string;
  created_at: string;
  start?: string;
  queue_us: number;
  startup_us: number;
  run_us: number;
  peak_memory_bytes?: number;
  cpu_us?: number;
}

export interface OutputPiece {
  time: string;
  revision: number;
  text: string;
}

export interface Volume {
  name: string;
  created_at: string;
  used_by: string[];
}

export interface AsyncCall {
  id: string;
  fn_id: string;
  state: string;
  attempts: number;
  calls: string[];
  error?: string;
  created_at: string;
  due_at?: string;
  completed_at?: string;
}

export interface StoredRequest {
  headers: Record<string, string[]>;
  body?: string;
  body_base64?: string;
}

export interface Identity {
  name: string;
  scopes: string[];
  apps?: string[];
}

export interface AuditRecord {
  time: string;
  actor: string;
  address?: string;
  action: string;
  subject?: string;
  fields?: string[];
  outcome: string;
  http_status?: number;
}

export interface Container {
  name: string;
  fn_id?: string;
  state: string;
  memory: number;
  saved_memory_bytes: number;
  cpus: number;
  workers: number;
  served: number;
}

export interface Share {
  used: number;
  total: number;
}

export interface NodeLoad {
  memory: Share;
  cpu: Share;
  calls: { waiting: number; running: number };
  items: Container[];
}

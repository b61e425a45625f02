-- Arguments: the body's size in bytes, each connection's pause between calls in milliseconds, and
-- the body's one character.
function init(arguments)
  wrk.method = "POST"
  wrk.body = string.rep(arguments[3], tonumber(arguments[1]))
  local pause = tonumber(arguments[2])
  if pause > 0 then
    delay = function() return pause end
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"calls": %d, "failed": %d, "per_second": %f, "median_ms": %f, "p99_ms": %f}',
    summary.requests,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1000,
    latency:percentile(99) / 1000))
end

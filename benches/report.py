"""The figures as a Markdown table and as a chart."""

from html import escape

from turns import Results

LABELS = {
    "workers_ms": "50 one-second calls from zero, with workers, ms over their second",
    "sleepers_ms": "The same without workers, ms over their second",
    "workers_times": "With workers, times less than without",
    "workers_fn_times": "With workers, times less than Fn",
    "package_workers_ms": "The same calls to a Python package with workers, ms over their second",
    "docker_run_ms": "One `docker run` of its environment's image, ms",
    "package_workers_times": "The package's calls over `docker run`",
    "heavy_preloaded_ms": "10 calls at once to idle pandas, with `sleep` and `preload`, ms",
    "heavy_fresh_ms": "One call to it with neither, a fresh start, ms",
    "heavy_preloaded_share": "The 10 calls over the fresh start",
    "heavy_asleep_ms": "One call to it with `sleep`, ms",
    "one_ms": "1 connection, median, ms",
    "one_times": "That median over nginx's",
    "one_p99_ms": "1 connection, p99, ms",
    "one_p99_times": "That p99 over nginx's",
    "many_per_second": "64 connections, calls a second",
    "many_share": "That rate over nginx's",
    "many_p99_ms": "64 connections, p99, ms",
    "peak_mib": "Server's peak memory at 64 connections, MiB",
    "own_mib": "Its memory that is not pages of a file, MiB",
    "instructions": "The server's instructions for each warm call",
    "system_calls": "Its system calls",
    "python_warm_ms": "Warm Python handler (nginx: bare Uvicorn), median, ms",
    "python_warm_times": "The handler over bare Uvicorn",
    "node_warm_ms": "Warm Node handler (nginx: bare `node:http`), median, ms",
    "node_warm_times": "The handler over bare `node:http`",
    "mixed_init_p50_ms": "Mixed trace, with `sleep` and 8 workers: median delay, ms",
    "mixed_init_p99_ms": "Its p99, ms",
    "mixed_init_docker_percent": "Its calls that waited for Docker, %",
    "mixed_init_slow_percent": "Its calls delayed by over 100 ms, %",
    "mixed_init_failed_percent": "Its calls that failed, %",
    "mixed_p50_ms": "Mixed trace, with neither: median delay, ms",
    "mixed_p99_ms": "Its p99, ms",
    "mixed_docker_percent": "Its calls that waited for Docker, %",
    "mixed_slow_percent": "Its calls delayed by over 100 ms, %",
    "mixed_failed_percent": "Its calls that failed, %",
    "first_ms": "First call, no process running (fnserver: standby), ms",
    "cold_ms": "First call, no standby, ms",
    "burst_ms": "100 calls at once, no process running, ms",
    "python_image_ms": "First call of a Python image (fnserver: standby), ms",
    "frozen_ms": "Call after 200 ms idle, ms",
    "frozen_non_root_ms": "The same, server not root, ms",
    "eight_per_second": "8 connections, calls a second",
    "large_ms": "10 MiB echo, ms",
    "package_first_ms": "First call of the Python image's handler as a package, ms",
    "package_total_ms": "From a new package to its first answer, ms",
    "save_ms": "From saving a Python file under `dev` to the new answer, ms",
    "backlog_per_second": "Backlog of 100,000 async calls, drained a second",
    "backlog_early_mib": "Memory after a tenth of the backlog, MiB",
    "backlog_peak_mib": "Peak memory over the whole backlog, MiB",
    "web_started_ms": "FastAPI's first answer after `docker start`, ms",
    "web_frozen_ms": "Its first answer when frozen, ms",
    "web_frozen_times": "Frozen, times sooner than `docker start`",
    "web_asleep_ms": "Its first answer when asleep, ms",
    "web_asleep_times": "Asleep, times sooner than `docker start`",
    "stream_trigger_ms": "Warm request to a trigger, `http-stream`, ms",
    "http_trigger_ms": "The same under `http`, ms",
    "http_trigger_times": "Trigger, `http` over `http-stream`",
    "stream_invoke_ms": "Warm request to `/invoke`, `http-stream`, ms",
    "http_invoke_ms": "The same under `http`, ms",
    "http_invoke_times": "`/invoke`, `http` over `http-stream`",
    "fit_apps": "FastAPI apps asleep in 2 GiB before one is evicted",
    "fit_charged_mib": "What the node charges each, MiB",
    "fit_cgroup_mib": "What each one's cgroup uses, MiB",
    "fit_host_mib": "The host's available memory that each takes, MiB",
    "alone_ms": "A warm call with SQLite, ms",
    "shared_ms": "The same with PostgreSQL, ms",
    "shared_times": "A warm call, PostgreSQL over SQLite",
    "alone_per_second": "64 connections with SQLite, calls a second",
    "shared_per_second": "The same with PostgreSQL, calls a second",
    "shared_share": "64 connections, PostgreSQL over SQLite",
    "spread_ms": "Until another node's calls see a change, median, ms",
    "spread_most_ms": "The same, longest, ms",
    "shared_accepted_per_second": "Async calls that a node accepts a second",
    "shared_drained_per_second": "Async calls that two nodes drain a second",
    "shared_copied_per_second": "Calls with a log, made and copied a second",
    "shared_failed_ms": "A search of those for failed calls, ms",
    "shared_text_ms": "A search of those for text that none has, ms",
    "lambda_first_ms": "First call of a Lambda zip in Python, from the pool, ms",
    "lambda_docker_ms": "A `docker run` that calls the same handler, ms",
    "lambda_first_times": "From the pool, times sooner",
    "lambda_echo_stream_ms": "Warm call to the test function, `http-stream`, ms",
    "lambda_echo_ms": "The same through the Runtime API, ms",
    "lambda_echo_times": "The test function, `lambda` over `http-stream`",
    "lambda_python_stream_ms": "Warm call to a Python handler, `http-stream`, ms",
    "lambda_python_ms": "The same under `awslambdaric`, ms",
    "lambda_python_times": "Python, `lambda` over `http-stream`",
    "lambda_node_stream_ms": "Warm call to a Node handler, `http-stream`, ms",
    "lambda_node_ms": "The same through the Runtime API, ms",
    "lambda_node_times": "Node, `lambda` over `http-stream`",
    "heavy_first_ms": "First deploy with pandas and scikit-learn, ms",
    "heavy_edit_ms": "Deploy of an edit to its code, ms",
    "heavy_outside_ms": "The same, less the function's own imports, ms",
    "heavy_added_kib": "What that adds to the data directory, KiB",
}
CHARTED = ["first_ms", "cold_ms", "frozen_ms", "one_ms", "many_per_second", "many_p99_ms"]
COLOURS = {"fnserver": "#0b6bcb", "nginx": "#8a8f98", "Fn": "#d9730d", "Fn tuned": "#efb77e"}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(rows: list[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(rows[0]) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def table(results: Results) -> str:
    results = {column: results[column] for column in COLOURS if column in results}
    rows = [["Scenario", *results]]
    # A figure with no label is shown under its key.
    keys = {key: key for figures in results.values() for key in figures if key not in LABELS}
    for key, label in (LABELS | keys).items():
        cells = [number(figures[key]) if key in figures else "" for figures in results.values()]
        if any(cells):
            rows.append([label, *cells])
    return markdown(rows)


def chart(results: Results) -> str:
    """Bars on a linear scale of its own for each scenario."""
    shapes, y = [], 10
    for key in CHARTED:
        bars = {name: figures[key] for name, figures in results.items() if key in figures}
        if not bars:
            continue
        better = "more" if key.endswith("per_second") else "less"
        y += 24
        title = escape(f"{LABELS[key]} ({better} is better)")
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
        for name, value in bars.items():
            y += 18
            width = round(max(1, 520 * value / max(bars.values())))
            shapes.append(
                f'<text x="84" y="{y}" text-anchor="end">{name}</text>'
                f'<rect x="92" y="{y - 11}" width="{width}" height="13" fill="{COLOURS[name]}"/>'
                f'<text x="{98 + width}" y="{y}">{number(value)}</text>'
            )
        y += 6
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 690 {y + 12}" width="690" '
        'font-family="sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(shapes) + "\n</svg>\n"
    )

// The tests' gateway puts this before the page's script, so that no test waits out a real interval.
{
  const wait = window.setTimeout;
  // Polls come sooner, and a notice stays until it has been read.
  window.setTimeout = (action, ms) => wait(action, { 2000: 150, 8000: 600_000 }[ms] ?? ms);

  const limits = [];
  AbortSignal.timeout = (ms) => {
    const limit = new AbortController();
    limits.push({ ms, limit });
    return limit.signal;
  };
  // Runs out every time limit of this length.
  window.expire = (length) => {
    for (const { ms, limit } of limits) if (ms === length) limit.abort();
  };
}

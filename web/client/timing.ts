// When to act. All times are in milliseconds.

const units: Record<string, number> = { h: 3_600_000, m: 60_000, s: 1000, ms: 1, µs: 1e-3, us: 1e-3, ns: 1e-6 };

/** How long a socket may be silent: 2.5 times the heartbeat interval, a Go duration such as "1m30s". */
export function silenceLimit(heartbeat = ""): number {
  let interval = 0;
  for (const [, amount, unit] of heartbeat.matchAll(/([\d.]+)(ms|µs|us|ns|h|m|s)/g)) {
    interval += Number(amount) * (units[unit ?? ""] ?? 0);
  }
  return 2.5 * (interval || 20_000);
}

/** The wait after this many failures in a row: 250 ms doubling to 10 s, less up to half, plus what the server asks. */
export function backoff(failures: number, retryAfterSeconds = 0): number {
  const ceiling = Math.min(10_000, 250 * 2 ** failures);
  return retryAfterSeconds * 1000 + ceiling * (1 - Math.random() / 2);
}

/** The wait before renewing a token: until a minute before it lapses, or for half of a shorter life. */
export function renewalDelay(remaining: number): number {
  const day = 86_400_000; // well within what setTimeout can count
  if (remaining <= 0) return 30_000; // the socket is open, so this clock is ahead of the server's
  return Math.min(day, Math.max(1000, remaining / 2, remaining - 60_000));
}

/** Waits, or rejects with the signal's reason as soon as it aborts. */
export async function sleep(duration: number, signal?: AbortSignal): Promise<void> {
  signal?.throwIfAborted();
  await new Promise<void>((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, duration);
    signal?.addEventListener("abort", wake);
  });
  signal?.throwIfAborted();
}

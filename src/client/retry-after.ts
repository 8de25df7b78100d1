const SECONDS = /^\d+(\.\d+)?$/;
/** `Date.parse` finds a date in almost any text. HTTP's three forms all start with the day, and are in GMT. */
const HTTP_DATE = /^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? .* \d\d:\d\d:\d\d /i;

function timeIn(text: string | null): number | undefined {
  if (text === null || !HTTP_DATE.test(text)) return undefined;
  const time = Date.parse(/ \d{4}$/.test(text) ? `${text} GMT` : text);
  return Number.isNaN(time) ? undefined : time;
}

/** How long a response says to stay away, if it does. A date is measured by the sender's clock, or else from `wall`. */
export function retryAfterMs(headers: Headers, wall: number): number | undefined {
  const text = headers.get("retry-after");
  if (text !== null && SECONDS.test(text)) return Math.ceil(Number(text) * 1000);
  const until = timeIn(text);
  return until === undefined ? undefined : Math.max(0, until - (timeIn(headers.get("date")) ?? wall));
}

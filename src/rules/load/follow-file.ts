import { stat } from "node:fs/promises";
import { messageOf } from "../../errors.js";
import { backgroundTimeout, type Timer } from "../../runtime.js";

const POLL_MS = 250;

/** Changes whenever the file at this path does, also through a rename or a swapped symlink. */
export async function versionOf(file: string): Promise<string> {
  return stat(file).then(({ ino, size, mtimeMs, ctimeMs }) => [ino, size, mtimeMs, ctimeMs].join(), messageOf);
}

/**
 * Calls `onChange` once a change has stood still for one poll, so that a file is not read half
 * written. Polls, as file events are lost on swapped symlinks and many mounts. Returns a stop function.
 */
export function followFile(file: string, version: string, onChange: () => Promise<void>): () => void {
  let handled = version;
  let previous = version;
  let timer: Timer | undefined;

  const poll = async (): Promise<void> => {
    const current = await versionOf(file);
    if (timer && current !== handled && current === previous) {
      handled = current;
      await onChange();
    }
    previous = current;
    if (timer) schedule();
  };
  const schedule = (): void => {
    timer = backgroundTimeout(() => void poll(), POLL_MS);
  };

  schedule();
  return () => {
    clearTimeout(timer);
    timer = undefined;
  };
}

import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

const WORDS = "The tide comes in, and the gate lets it through.\n".split(/(?= )/);

/** Stands in for an LLM provider, on loopback. It streams one sentence, then what that used. */
export async function startMockProvider() {
  const server = createServer(async (req, res) => {
    const send = (event) => res.write(`data: ${JSON.stringify(event)}\n\n`);
    res.setHeader("Content-Type", "text/event-stream");
    for (const content of WORDS) {
      send({ choices: [{ delta: { content } }] });
      await sleep(20);
    }
    send({ choices: [], usage: { prompt_tokens: 8, completion_tokens: WORDS.length } });
    res.end("data: [DONE]\n\n");
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return { url: `http://127.0.0.1:${server.address().port}/v1/chat/completions`, key: "none", model: "mock" };
}

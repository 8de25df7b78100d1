import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { pacedFetch } from "tidegate/client";

const MAX_ANSWER_TOKENS = 1000;
const tokensIn = (text) => Math.ceil(text.length / 4);
const promptTokens = (req) => tokensIn(JSON.stringify(req.body?.messages ?? []));
// Money is in millionths of a dollar: $3 for a million tokens in, and $15 for a million out.
const costs = (input, output) => ({ "llm-tokens": input + output, "llm-money": 3 * input + 15 * output });

/** For the limiter's `cost` option: reserves the most that an answer can cost. */
export const llmCost = (req, rule) =>
  rule.startsWith("llm-") ? costs(promptTokens(req), MAX_ANSWER_TOKENS)[rule] : undefined;

export function llmProxy(limiter, { url, key, model }) {
  const fetch = pacedFetch(limiter, { rules: ["provider"] });
  return async (req, res) => {
    const hangUp = new AbortController();
    res.once("close", () => hangUp.abort());
    // Counted as it goes, since the provider's own figures come last.
    let [input, output] = [promptTokens(req), 0];
    try {
      const answer = await fetch(url, {
        method: "POST",
        headers: { authorization: `Bearer ${key}`, "content-type": "application/json" },
        body: JSON.stringify({
          model,
          messages: req.body?.messages,
          max_tokens: MAX_ANSWER_TOKENS,
          stream: true,
          stream_options: { include_usage: true },
        }),
        signal: hangUp.signal,
      });
      if (!answer.ok) throw new Error(`The provider answered ${answer.status}.`);
      res.type("text");
      for await (const line of createInterface({ input: Readable.fromWeb(answer.body) })) {
        if (!line.startsWith("data: {")) continue;
        const { choices, usage } = JSON.parse(line.slice("data: ".length));
        const text = choices?.[0]?.delta?.content ?? "";
        output += tokensIn(text);
        if (usage) [input, output] = [usage.prompt_tokens, usage.completion_tokens];
        res.write(text);
      }
      res.end();
    } catch (error) {
      if (res.headersSent || hangUp.signal.aborted) return void res.destroy();
      input = 0;
      res.status(502).json({ error: error.message });
    } finally {
      await req.rateLimit.settle(costs(input, output));
    }
  };
}

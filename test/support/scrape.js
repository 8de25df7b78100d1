/** The samples in Prometheus's text format. */
export function samplesOf(text) {
  return [...text.matchAll(/^(tidegate_\w+)(?:\{(.*)\})? (\S+)$/gm)].map(([, name, labels = "", value]) => ({
    name,
    labels: Object.fromEntries([...labels.matchAll(/(\w+)="([^"]*)"/g)].map((pair) => pair.slice(1))),
    value: Number(value),
  }));
}

import uPlot from "uplot";
import { drawChart } from "../../page/chart.js";
import type { RuleResult, Timeline } from "../result.js";

// Runs in the report, and draws each chart from the numbers on its element.

const MAX_BARS = 60;

function drawTimeline(element: HTMLElement, { start, stepMs, allowed, denied }: Timeline): void {
  const times = allowed.map((_, i) => (start + i * stepMs) / 1000);
  drawChart(element, [times, allowed, denied], { height: 220, labels: ["Time (UTC)", "Allowed", "Denied"], utc: true });
}

function drawPeaks(element: HTMLElement, { peaks, limit }: Pick<RuleResult, "peaks" | "limit">): void {
  const highest = peaks.at(-1)?.[0] ?? 0;
  if (highest === 0) return;
  // Bars end at the limit, so that none holds clients from both sides of it.
  const width = Math.ceil(highest / MAX_BARS);
  const barOf = (peak: number): number => limit + Math.ceil((peak - limit) / width) * width;
  const bars = Array.from({ length: (barOf(highest) - barOf(1)) / width + 1 }, (_, i) => barOf(1) + i * width);
  const clientsAt = (bar: number): number | null =>
    peaks.reduce((sum, [peak, clients]) => sum + (barOf(peak) === bar ? clients : 0), 0) || null;
  const within = bars.map((bar) => (bar <= limit ? clientsAt(bar) : null));
  const over = bars.map((bar) => (bar > limit ? clientsAt(bar) : null));
  drawChart(element, [bars, within, over], {
    height: 200,
    labels: [width > 1 ? "Peak, up to" : "Peak", `Within the limit of ${limit}`, "Over it"],
    paths: uPlot.paths.bars!({ size: [0.8, 40] }),
    scales: {
      x: { time: false, range: [bars[0]! - width, bars.at(-1)! + width] },
      // eslint-disable-next-line @typescript-eslint/no-unsafe-enum-assignment -- logarithmic; the enum exists only as a type
      y: { distr: 3, range: (_chart, _min, max) => [0.5, Math.max(2, max * 1.5)] },
    },
  });
}

for (const element of document.querySelectorAll<HTMLElement>("[data-timeline], [data-peaks]")) {
  const { timeline, peaks } = element.dataset;
  if (timeline) drawTimeline(element, JSON.parse(timeline) as Timeline);
  else drawPeaks(element, JSON.parse(peaks!) as RuleResult);
}

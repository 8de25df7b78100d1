import uPlot from "uplot";

export interface ChartOptions {
  height: number;
  /** For the x axis, then what was allowed, then what was denied. */
  labels: [string, string, string];
  utc?: boolean;
  /** Leaves out the legend and the cursor. */
  small?: boolean;
  paths?: uPlot.Series.PathBuilder;
  scales?: uPlot.Scales;
}

const colour = (name: string) => (): string => getComputedStyle(document.documentElement).getPropertyValue(name);
const compact = new Intl.NumberFormat("en", { notation: "compact" });

/** Allowed against denied, in the page's colours. It follows its element's width. */
export function drawChart(
  element: HTMLElement,
  data: uPlot.AlignedData,
  { height, labels, utc, small, paths, scales }: ChartOptions,
): uPlot {
  const line = { stroke: colour("--line"), width: 1 };
  const axis = { stroke: colour("--quiet"), grid: line, ticks: line };
  const series = (label: string, name: string): uPlot.Series => ({
    label,
    stroke: colour(name),
    fill: () => colour(name)() + (paths ? "cc" : "30"),
    width: 1.5,
    points: { show: data[0].length === 1 && !paths },
    ...(paths && { paths }),
  });
  const wholeNumbers = [1, 2, 5]
    .flatMap((digit) => Array.from({ length: 12 }, (_, power) => digit * 10 ** power))
    .sort((a, b) => a - b);
  const chart = new uPlot(
    {
      width: element.clientWidth,
      height,
      legend: { show: !small },
      cursor: { show: !small },
      series: [{ label: labels[0] }, series(labels[1], "--allowed"), series(labels[2], "--denied")],
      scales: scales ?? { y: { range: (_chart, _min, max) => [0, Math.max(2, max * 1.1)] } },
      axes: [
        {
          ...axis,
          grid: { show: false },
          space: 80,
          ...(scales && { incrs: wholeNumbers }),
          ...(small && {
            size: 26,
            space: 70,
            values: (_chart, times) => times.map((time) => new Date(time * 1000).toTimeString().slice(0, 5)),
            incrs: [60, 120, 300],
          }),
        },
        {
          ...axis,
          size: 44,
          space: 20,
          incrs: wholeNumbers,
          ...(scales && {
            grid: { show: false },
            ticks: { show: false },
            filter: (_chart, values) =>
              values.map((value) => (Number.isInteger(Math.log10(value)) && value >= 1 ? value : null)),
          }),
          values: (_chart, values: (number | null)[]) =>
            values.map((value) => (value === null ? "" : compact.format(value))),
        },
      ],
      ...(utc && { tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC") }),
    },
    data,
    element,
  );
  new ResizeObserver(() => {
    chart.setSize({ width: element.clientWidth, height });
  }).observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    chart.redraw(false, true);
  });
  return chart;
}

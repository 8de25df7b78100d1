const digits = (value) =>
  value.toLocaleString("en-US", { maximumSignificantDigits: 3, notation: value >= 1e4 ? "compact" : "standard" });
const withUnit = (value, { unit = "×" }) => digits(value) + unit;
/** Above 1, the target is met. */
const margin = ({ value, target, higherWins }) =>
  higherWins ? value / target : target / Math.max(value, Number.MIN_VALUE);
const markdown = (rows) =>
  rows
    .toSpliced(
      1,
      0,
      rows[0].map(() => "---"),
    )
    .map((cells) => `| ${cells.join(" | ")} |`)
    .join("\n");

export function scoreTable(scores) {
  const row = (score) => [
    score.title,
    withUnit(score.value, score),
    `${score.higherWins ? "at least" : "at most"} ${withUnit(score.target, score)}`,
    margin(score) >= 1 ? "met" : "**missed**",
  ];
  return markdown([["Measure", "Result", "Target", ""], ...scores.map(row)]);
}

export function figureTables(tables) {
  const cell = (row) =>
    !row
      ? ""
      : row.least === row.most
        ? digits(row.median)
        : `${digits(row.median)} (${digits(row.least)}–${digits(row.most)})`;
  return Object.entries(tables)
    .map(([title, columns]) => {
      const names = new Set(Object.values(columns).flatMap((rows) => rows.map(({ name }) => name)));
      const rows = [...names].map((name) => [
        name,
        ...Object.values(columns).map((column) => cell(column.find((row) => row.name === name))),
      ]);
      return markdown([[title, ...Object.keys(columns)], ...rows]);
    })
    .join("\n\n");
}

/** Each result as a bar, right of its target's line if it is met and left of it if not, on a scale of doublings. */
export function chart(scores) {
  const [middle, perDoubling, rowHeight] = [640, 70, 24];
  const height = 44 + scores.length * rowHeight;
  const bars = scores.map((score, i) => {
    const length = perDoubling * Math.max(-2, Math.min(2, Math.log2(margin(score))));
    const y = 36 + i * rowHeight;
    return `<text x="12" y="${y + 13}">${score.title}</text>
<rect x="${(middle + Math.min(0, length)).toFixed(1)}" y="${y}" width="${Math.max(2, Math.abs(length)).toFixed(1)}" height="17" fill="${length >= 0 ? "#0f6fb3" : "#c9401c"}"/>
<text x="${(middle + Math.max(0, length) + 8).toFixed(1)}" y="${y + 13}">${withUnit(score.value, score)} <tspan fill="#566573">(target ${withUnit(score.target, score)})</tspan></text>`;
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 940 ${height}" font-family="sans-serif" font-size="13" fill="#17212b">
<rect width="940" height="${height}" fill="#fff"/>
<text x="${middle - 8}" y="20" text-anchor="end" fill="#c9401c">← missed</text><text x="${middle + 8}" y="20" fill="#0f6fb3">met →</text>
${bars.join("\n")}
<path d="M${middle} 8V${height - 6}" stroke="#566573"/>
</svg>
`;
}

const digits = (value) =>
  value.toLocaleString("en-US", { maximumSignificantDigits: 3, notation: value >= 1e4 ? "compact" : "standard" });
const times = (value) => `${digits(value)}×`;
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
  const row = ({ title, value, higherWins }) => [title, times(value), higherWins ? "more" : "less"];
  return markdown([["Measure", "Ratio", "Better is"], ...scores.map(row)]);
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

/** Each comparison with a peer as a bar, right of the line if Tidegate is ahead, on a scale of doublings up to four. */
export function chart(all) {
  const scores = all.filter(({ isAgainstPeer }) => isAgainstPeer);
  const [middle, perDoubling, rowHeight] = [640, 70, 24];
  const height = 44 + scores.length * rowHeight;
  const bars = scores.map((score, i) => {
    const length = perDoubling * Math.max(-2, Math.min(2, Math.log2(score.higherWins ? score.value : 1 / score.value)));
    const y = 36 + i * rowHeight;
    return `<text x="12" y="${y + 13}">${score.title}</text>
<rect x="${(middle + Math.min(0, length)).toFixed(1)}" y="${y}" width="${Math.max(2, Math.abs(length)).toFixed(1)}" height="17" fill="${length >= 0 ? "#0f6fb3" : "#c9401c"}"/>
<text x="${(middle + Math.max(0, length) + 8).toFixed(1)}" y="${y + 13}">${times(score.value)}</text>`;
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 ${height}" font-family="sans-serif" font-size="13" fill="#17212b">
<rect width="860" height="${height}" fill="#fff"/>
<text x="${middle - 8}" y="20" text-anchor="end" fill="#c9401c">← behind</text><text x="${middle + 8}" y="20" fill="#0f6fb3">ahead →</text>
${bars.join("\n")}
<path d="M${middle} 8V${height - 6}" stroke="#566573"/>
</svg>
`;
}

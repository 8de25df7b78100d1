// Filled in by scripts/embed-plugin.js.

declare module "*?text" {
  const text: string;
  export default text;
}

declare module "*?bundle" {
  const script: string;
  export default script;
}

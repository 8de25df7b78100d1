// Loaded before a program, to report the most memory that it held.
process.on("exit", () => console.error(process.resourceUsage().maxRSS / 1024));

import type { RuleStatus } from "../api.js";

const english = {
  tag: "en",
  otherLanguage: "中文",
  token: "Admin token",
  signIn: "Open the console",
  signOut: "Sign out",
  wrongToken: "That token is wrong.",
  tooManyGuesses: "Too many wrong tokens. Wait a minute.",
  unreachable: "The service does not answer. What you see may be out of date.",
  memoryStore: "Counts are in memory: everything here is this instance's.",
  sharedStore: "Redis is connected. Usage and lockouts are shared; charts and denials are this instance's.",
  storeAway: "Redis is away, so every figure is this instance's own:",
  reloadError: "The last edit of the rules was refused, and the earlier rules are in force:",
  clients: "Denied and locked-out clients",
  searchLabel: "Search by a whole user name, address, phone number or key",
  search: "Search",
  showAll: "Show all",
  usageTitle: "One client's usage across rules",
  nobody: "Nobody has been denied lately.",
  notFound: "Nothing is spent, denied or locked out under that value.",
  unknownValue: "(on another instance)",
  everyone: "everyone",
  lockedFor: (time: string) => `Locked out for ${time}`,
  spentFor: (time: string) => `Spent; more in ${time}`,
  spent: "Spent",
  notBlocked: "Not blocked",
  unknownUsage: "Usage is unknown while Redis is away",
  unknownLimit: "The limit depends on an override",
  truncated: "Only the latest are listed. Search finds the rest.",
  used: (used: number, of: number | null) => (of === null ? `${used} used` : `${used} of ${of} used`),
  denials: (count: number, ago: string) => `Denied ${count === 1 ? "once" : `${count} times`} here, last ${ago} ago`,
  usage: "Usage",
  reset: "Reset",
  didReset: (rule: string) => `Reset under ${rule}.`,
  nothingToReset: "There was nothing to reset.",
  rules: "Rules in force",
  chartsNote: "The last 15 minutes on this instance, in steps of 10 s.",
  allowed: "Allowed",
  denied: "Denied",
  wouldDeny: "Would deny",
  noTraffic: "No requests.",
  everyRequest: "every request",
  byName: "by name only",
  shadow: "shadow",
  lockout: (time: string) => `lockout ${time}`,
  overrides: (count: number) => `${count} ${count === 1 ? "override" : "overrides"}`,
  limit: ({ limit, per, countsFailures, key }: RuleStatus) =>
    `${limit}${countsFailures ? " failures" : ""} ${per === null ? "at once" : `per ${per}`} for ${key.length > 0 ? `each ${key.join(" + ")}` : "everyone"}`,
};

export type Texts = typeof english;

const CHINESE_UNITS: Record<string, string> = {
  ms: "毫秒",
  s: "秒",
  m: "分钟",
  h: "小时",
  d: "天",
  day: "天",
  week: "周",
  month: "月",
};
const inChinese = (span: string): string =>
  span.replace(/(\d*)(\w+)/, (_, count: string, unit: string) => (count && ` ${count} `) + CHINESE_UNITS[unit]!);

const chinese: Texts = {
  tag: "zh-CN",
  otherLanguage: "English",
  token: "管理令牌",
  signIn: "进入控制台",
  signOut: "退出",
  wrongToken: "令牌不正确。",
  tooManyGuesses: "错误次数过多，请一分钟后再试。",
  unreachable: "服务没有响应，页面上的数据可能已过时。",
  memoryStore: "计数保存在内存中：所有数据都只属于本实例。",
  sharedStore: "Redis 已连接。用量和锁定由各实例共享；图表和拒绝记录只属于本实例。",
  storeAway: "Redis 不可用，所有数据暂时只属于本实例：",
  reloadError: "最近一次规则修改未被接受，仍沿用之前的规则：",
  clients: "被拒绝和被锁定的客户端",
  searchLabel: "按完整的用户名、地址、手机号或密钥搜索",
  search: "搜索",
  showAll: "显示全部",
  usageTitle: "该客户端在各规则下的用量",
  nobody: "最近没有客户端被拒绝。",
  notFound: "这个值没有用量，也没有被拒绝或锁定。",
  unknownValue: "（在其他实例上）",
  everyone: "所有人",
  lockedFor: (time) => `已锁定，还剩 ${time}`,
  spentFor: (time) => `额度已用完，${time}后恢复`,
  spent: "额度已用完",
  notBlocked: "未受限",
  unknownUsage: "Redis 不可用，用量未知",
  unknownLimit: "额度取决于例外设置",
  truncated: "只列出了最近的一部分，其余请用搜索。",
  used: (used, of) => (of === null ? `已用 ${used}` : `已用 ${used} / ${of}`),
  denials: (count, ago) => `本实例拒绝 ${count} 次，最近一次在 ${ago}前`,
  usage: "用量",
  reset: "重置",
  didReset: (rule) => `已重置 ${rule} 下的计数。`,
  nothingToReset: "没有需要重置的内容。",
  rules: "生效中的规则",
  chartsNote: "本实例最近 15 分钟的数据，每 10 秒一个点。",
  allowed: "放行",
  denied: "拒绝",
  wouldDeny: "本应拒绝",
  noTraffic: "暂无请求。",
  everyRequest: "所有请求",
  byName: "仅按名称应用",
  shadow: "影子模式",
  lockout: (time) => `锁定${inChinese(time)}`,
  overrides: (count) => `${count} 条例外额度`,
  limit: ({ limit, per, countsFailures, key }) =>
    `${key.length > 0 ? `每个 ${key.join(" + ")} ` : "所有人合计"}${per === null ? `同时 ${limit} 个` : `每${inChinese(per)} ${limit} 次${countsFailures ? "失败" : ""}`}`,
};

export const textsFor = (language: string): Texts => (language.startsWith("zh") ? chinese : english);
export const otherThan = (texts: Texts): Texts => (texts === english ? chinese : english);

const UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
] as const;

/** Roughly, in the largest unit of which there are two. */
export function roughly(milliseconds: number, { tag }: Texts): string {
  const [unit, length] = UNITS.find(([, size]) => milliseconds >= 2 * size) ?? ["second", 1000];
  return new Intl.NumberFormat(tag, { style: "unit", unit, unitDisplay: "long" }).format(
    Math.ceil(milliseconds / length),
  );
}

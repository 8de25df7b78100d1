-- The index of lockouts: a sorted set, scored by when each ends.
-- A member is the digests of a rule's id, of a key and of each of its parts, with spaces between.

local index, operation = KEYS[1], ARGV[1]
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

if operation == "add" then
  local member, duration, most = ARGV[2], ARGV[3], ARGV[4]
  redis.call("ZADD", index, now + duration, member)
  redis.call("PEXPIREAT", index, redis.call("ZRANGE", index, -1, -1, "WITHSCORES")[2])
  redis.call("ZREMRANGEBYSCORE", index, 0, now)
  redis.call("ZREMRANGEBYRANK", index, 0, -most - 1)
  return {}
elseif operation == "remove" then
  redis.call("ZREM", index, ARGV[2])
  return {}
end

-- Finds members, each followed by the time that it has left. With digests after the count, only those that hold one.
local most, searching = tonumber(ARGV[2]), #ARGV > 2
local entries = redis.call("ZRANGE", index, "+inf", now + 1, "BYSCORE", "REV", "LIMIT", 0, searching and -1 or most, "WITHSCORES")
local found = {}
for i = 1, #entries, 2 do
  local wanted = not searching
  for digest = 3, #ARGV do
    wanted = wanted or string.find(entries[i], ARGV[digest], 1, true)
  end
  if wanted and #found < 2 * most then
    found[#found + 1] = entries[i]
    found[#found + 1] = entries[i + 1] - now
  end
end
return found

-- One topic of the board: a sorted set of texts, scored by when each expires.
-- Numbers are passed on as text, since Redis 7.2.0 to 7.2.4 write a round number with an exponent.

local topic, operation = KEYS[1], ARGV[1]
local time = redis.call("TIME")
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function whole(number)
  return string.format("%d", number)
end

if operation == "post" then
  local text, lifetime, most = ARGV[2], ARGV[3], ARGV[4]
  redis.call("ZADD", topic, whole(now + lifetime), text)
  redis.call("PEXPIREAT", topic, whole(redis.call("ZRANGE", topic, "-1", "-1", "WITHSCORES")[2]))
  redis.call("ZREMRANGEBYSCORE", topic, "0", whole(now))
  redis.call("ZREMRANGEBYRANK", topic, "0", whole(-most - 1))
  return {}
elseif operation == "remove" then
  redis.call("ZREM", topic, ARGV[2])
  return {}
end

-- Lists texts, each followed by the time that it has left.
local entries = redis.call("ZRANGE", topic, "+inf", whole(now + 1), "BYSCORE", "REV", "LIMIT", "0", ARGV[2], "WITHSCORES")
for i = 2, #entries, 2 do entries[i] = entries[i] - now end
return entries

-- Runs a batch of operations, as src/stores/redis/batch.ts encodes them.
-- KEYS: the batch's id, then one key for each claim or other operation.
-- ARGV: the deadline, how long past it the id is kept, the terms, the operations.
-- Returns a status, the time, then the results in order.

local DONE, LATE, REPEATED = 0, 1, 2
local TAKE, TRIAL, PART, RECHECK, SETTLE, RESET, RENEW = 1, 2, 3, 4, 5, 6, 7
-- A lease under this id is left by a reset. Its third field is the reset's stamp.
local RESET_MARK = 0

local values, deadline = redis.call("MGET", unpack(KEYS)), tonumber(ARGV[1])
if values[1] then return { REPEATED, now } end
if now > deadline then return { LATE, now } end
-- The first write: a server that is out of memory or read-only refuses it, and nothing is half done.
redis.call("SET", KEYS[1], "", "PXAT", deadline + ARGV[2])

local all_terms, operations = cjson.decode(ARGV[3]), cjson.decode(ARGV[4])
-- An empty batch is a probe, and tries the one command that it would otherwise not.
if #operations == 0 then redis.call("DEL", KEYS[2]) end
local built = {}
for _, terms in ipairs(all_terms) do
  built[terms.algorithm] = built[terms.algorithm] or build[terms.algorithm]()
  terms.algorithm = built[terms.algorithm]
end

local states, changed = {}, {}

-- The stored form, version 1: these fields in MessagePack, one after another, less any absent at the end.
local function encode(s)
  if s.leases or s.failures or s.older or s.rate > 0 or s.locked_until > 0 or s.holds > 0 then
    return cmsgpack.pack(s.amount, s.time, s.generation, s.holds, s.locked_until, s.rate, s.older, s.failures, s.leases)
  end
  return cmsgpack.pack(s.amount, s.time, s.generation)
end

local function decode(value)
  local amount, at, generation, holds, locked_until, rate, older, failures, leases
  if value then amount, at, generation, holds, locked_until, rate, older, failures, leases = cmsgpack.unpack(value) end
  local state = {
    amount = amount or 0, time = at or 0, generation = generation or 0, holds = holds or 0,
    locked_until = locked_until or 0, rate = rate or 0,
  }
  if older or failures or leases then state.older, state.failures, state.leases = older, failures, leases end
  if leases then
    for id, lease in pairs(leases) do
      if lease[2] <= now then state.amount, leases[id] = state.amount - lease[1], nil end
    end
  end
  return state
end

local function state_at(index)
  local key = KEYS[index]
  local state = states[key]
  if not state then
    state = decode(values[index])
    states[key] = state
  end
  return state
end

local reply, replied = { DONE, now }, 2
local waits = {}

-- Each key gives four numbers: a wait, what remains, when more arrives, and a last one.
local function answer(state, terms, wait, last)
  reply[replied + 1] = wait
  reply[replied + 2], reply[replied + 3] = describe(state, terms)
  reply[replied + 4] = last
  replied = replied + 4
end

-- The last number of a claim that fits is its receipt.
-- Of one that does not, it is twice the lockout it started, plus 1 if a settle could lift the denial.
local function take(first_terms, first_key, count, operation)
  local trial, granted = operation == TRIAL, operation ~= RECHECK
  for i = 0, count - 1 do
    local terms = all_terms[operations[first_terms + i]]
    local wait = wait_to_fit(state_at(first_key + i), terms)
    waits[i + 1] = wait
    if wait ~= 0 and not terms.shadow then granted = false end
  end
  for i = 0, count - 1 do
    local key, terms, wait, last = KEYS[first_key + i], all_terms[operations[first_terms + i]], waits[i + 1], 0
    local state = trial and decode(encode(states[key])) or states[key]
    if wait ~= 0 then
      local locked_for = (terms.counts_failures or operation == PART) and 0 or lock(state, terms, wait)
      if wait ~= NEVER then wait = max(wait, locked_for) end
      local liftable = state.holds > 0 or state.leases
      last = 2 * locked_for + (liftable and wait > lock_left(state, terms) and 1 or 0)
      if locked_for > 0 and not trial then changed[key] = terms end
    elseif granted and terms.cost > 0 then
      charge(state, terms, terms.cost)
      if terms.held and not state.leases then state.holds = state.holds + 1 end
      last = state.generation
      if not trial then changed[key] = terms end
    end
    answer(state, terms, wait, last)
  end
end

local function reset(state, terms)
  local had_any = used_now(state, terms) > 0 or state.locked_until > now
  clear_usage(state)
  state.locked_until, state.leases = 0, nil
  if terms.algorithm.hold then
    terms.algorithm.hold(state, terms, RESET_MARK, 0)
    state.leases[RESET_MARK][3] = stamp
  end
  return had_any and 1 or 0
end

-- A lease that a restart or a long stall lost is put back. One that a reset took is not.
local function renew(state, terms, id)
  local mark = state.leases and state.leases[RESET_MARK]
  if mark and id <= mark[3] and not state.leases[id] then return 0 end
  terms.algorithm.hold(state, terms, id, terms.cost)
  return 1
end

local at, key_index, length = 1, 2, #operations
while at <= length do
  local operation = operations[at]
  if operation >= TAKE and operation <= RECHECK then
    local count = operations[at + 1]
    take(at + 2, key_index, count, operation)
    at, key_index = at + 2 + count, key_index + count
  else
    local state, terms = state_at(key_index), all_terms[operations[at + 1]]
    local result
    if operation == SETTLE then
      result, at = settle(state, terms, unpack(operations, at + 2, at + 5)), at + 6
    elseif operation == RESET then
      result, at = reset(state, terms), at + 2
    elseif operation == RENEW then
      result, at = renew(state, terms, operations[at + 2]), at + 3
    end
    answer(state, terms, 0, result)
    changed[KEYS[key_index]] = terms
    key_index = key_index + 1
  end
end

for key, terms in pairs(changed) do
  local state = states[key]
  local expiry = expiry_of(state, terms)
  if expiry > now then redis.call("SET", key, encode(state), "PXAT", expiry) else redis.call("DEL", key) end
end
return reply

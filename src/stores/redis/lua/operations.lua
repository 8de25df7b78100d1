-- Every operation, in full. The states that it touches stay decoded until `finish` writes them.

-- A lease under this id is left by a reset. Its third field is the reset's stamp.
local RESET_MARK = 0
local states, changed, waits = {}, {}, {}

local function encode(s)
  local head = pack(HEAD, s.amount, s.time, s.generation, s.rate)
  if s.leases or s.failures or s.locked_until > 0 or s.holds > 0 then
    return head .. cmsgpack.pack(s.older, s.holds, s.locked_until, s.failures, s.leases)
  end
  return s.older and head .. cmsgpack.pack(s.older) or head
end

local function decode(value)
  local s = { amount = 0, time = 0, generation = 0, rate = 0, holds = 0, locked_until = 0 }
  if not value then return s end
  s.amount, s.time, s.generation, s.rate = unpack_head(HEAD, value)
  if #value == HEAD_BYTES then return s end
  s.older, s.holds, s.locked_until, s.failures, s.leases = cmsgpack.unpack(value:sub(HEAD_BYTES + 1))
  s.holds, s.locked_until = s.holds or 0, s.locked_until or 0
  for id, lease in pairs(s.leases or {}) do
    if lease[2] <= now then s.amount, s.leases[id] = s.amount - lease[1], nil end
  end
  return s
end

local function state_at(index)
  local key = KEYS[index]
  states[key] = states[key] or decode(written[key] or values[index])
  return states[key]
end

local function answer(state, terms, wait, last)
  reply[replied + 1] = wait
  reply[replied + 2], reply[replied + 3] = describe(state, terms)
  reply[replied + 4] = last
  replied = replied + 4
end

-- The last number of a claim that fits is its receipt.
-- Of one that does not, it is twice the lockout it started, plus 1 if a settle could lift the denial.
local function take(claims, first_key, operation)
  local trial, granted = operation == TRIAL, operation ~= RECHECK
  for i = 1, #claims do
    local terms = claims[i]
    local wait = wait_to_fit(state_at(first_key + i - 1), terms)
    waits[i] = wait
    if wait ~= 0 and not terms.shadow then granted = false end
  end
  for i = 1, #claims do
    local key, terms, wait, last = KEYS[first_key + i - 1], claims[i], waits[i], 0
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

local function run(operation, claims, key_index, extra)
  if operation <= RECHECK then return take(claims, key_index, operation) end
  local state, terms, result = state_at(key_index), claims[1], nil
  if operation == SETTLE then
    result = settle(state, terms, unpack(extra))
  elseif operation == RESET then
    result = reset(state, terms)
  elseif operation == RENEW then
    result = renew(state, terms, extra[1])
  end
  answer(state, terms, 0, result)
  changed[KEYS[key_index]] = terms
end

local function finish()
  for key, terms in pairs(changed) do
    local expiry = expiry_of(states[key], terms)
    if expiry > now then call("SET", key, encode(states[key]), "PXAT", expiry) else call("DEL", key) end
  end
end

return { run = run, finish = finish, states = states }

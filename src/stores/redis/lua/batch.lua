-- The twin of src/budget/apply.ts, for each operation of the batch.

local function reset(operation, state, terms)
  clear_usage(state)
  state.locked_until, state.strikes, state.paused_until, state.wanted = 0, nil, nil, nil
  if not operation.age then return end
  local at = now - operation.age
  if terms.lease then
    state.mark = { expiry = at + terms.lease, stamp = stamp }
    state.time = max(state.time, state.mark.expiry)
  else
    state.mark = { expiry = terms.ends and period_end(terms, now) or at + terms.window, at = at }
  end
end

local function lock_by_hand(operation, state, terms)
  local starts_lockout = operation.duration > lock_left(state, terms)
  state.paused_until = max(state.paused_until or 0, now + operation.duration)
  answer(state, terms, 0, 0, starts_lockout)
end

local function apply(operation, claims, first_key)
  local kind = operation.kind
  if kind == "take" then return take(operation, claims, first_key) end
  local state, terms = state_at(first_key), claims[1]
  advance(state, terms)
  if kind == "settle" then
    settle(operation, state, terms)
  elseif kind == "renew" then
    renew(operation, state, terms)
  elseif kind == "lock" then
    lock_by_hand(operation, state, terms)
  elseif kind == "backfill" then
    backfill(operation, state, terms)
  else
    answer(state, terms, 0, 0)
    if kind == "read" then return end
    reset(operation, state, terms)
  end
  changed[KEYS[first_key]] = terms
end

local all_terms, runs = unpack(cjson.decode(ARGV[3]))
-- An empty batch is a probe, and tries the one command that it would otherwise not.
if #runs == 0 then call("DEL", KEYS[2]) end

local built = {}
for _, terms in ipairs(all_terms) do
  built[terms.name] = built[terms.name] or build[terms.name]()
  terms.algorithm = built[terms.name]
end

-- A run is how many like operations come in a row, the numbers of their terms, and the operation.
local key_index = 2
for _, run in ipairs(runs) do
  local times, claims, operation = unpack(run)
  for i = 1, #claims do claims[i] = all_terms[claims[i]] end
  for _ = 1, times do
    apply(operation, claims, key_index)
    key_index = key_index + #claims
  end
end

for key, terms in pairs(changed) do
  local expiry = expiry_of(states[key], terms)
  -- As text, since Redis 7.2.0 to 7.2.4 pass a round number on with an exponent.
  if expiry > now then call("SET", key, encode(states[key]), "PXAT", string.format("%d", expiry)) else call("DEL", key) end
end
return reply
